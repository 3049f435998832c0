"""Commands that would give a wrong result are refused, and the suggested edit gives the right one on a real shell."""

import json
import os
import subprocess
import sys

import pytest

from tests.check.cases import V, W
from tests.check.test_starting import start, templates
from tests.support import BASE, checked, edited, errors

JOB = edited(BASE, {W + "kind": "job", W + "nodes": None, W + "gpus": 0})
SHOW = "import json, os, sys\nprint(json.dumps([*sys.argv[1:], *filter(None, [os.environ.get('OUT')])]))"


def job(**keys):
    return edited(JOB, {W + key: value for key, value in keys.items()})


@pytest.fixture
def mended(tmp_path):
    """Applies the edit of a job's one error, and returns what its pod then prints."""
    (program := tmp_path / "show").write_text(f"#!{sys.executable}\n{SHOW}")
    program.chmod(0o755)

    def run(rule, keys):
        found = errors(stack := job(**keys))
        assert {each.rule for each in found} == {rule}
        (template,) = templates(edited(stack, found[0].edit)["workloads"]["train"])
        return start(template, cwd=tmp_path, PATH=f"{tmp_path}:{os.environ['PATH']}", HOME="/h")

    return run


@pytest.mark.parametrize("name", ["$GPUYARD_RUN", "${GPUYARD_RUN}", "$(GPUYARD_RUN)"])
@pytest.mark.parametrize(
    "keys",
    [
        lambda out: {"command": "show", "args": ["it's $5", out]},
        lambda out: {"command": 'show "$@" | cat', "args": ["it's $5", out]},
        lambda out: {"command": ["show", "it's $5", out]},
        lambda out: {"command": ["show", "it's $5"], "args": [out]},
        lambda out: {"command": ["show", "it's $5"], "env": {"OUT": out}},
    ],
)
def test_a_variable_that_would_stay_literal(mended, keys, name):
    assert json.loads(mended("not-expanded", keys(f"/data/{name}"))) == ["it's $5", "/data/train"]


@pytest.mark.parametrize(
    ("rule", "keys", "printed"),
    [
        ("not-expanded", {"command": ["show", "-c", "a.yaml", "--out=$HOME"]}, ["-c", "a.yaml", "--out=/h"]),
        ("not-expanded", {"command": ["show", "bash", "$GPUYARD_RUN"]}, ["bash", "train"]),
        ("not-expanded", {"command": "show", "args": ["/data/$(date -ud @0 +%Y)"]}, ["/data/1970"]),
        ("not-expanded", {"command": "show", "env": {"OUT": "$TOP/b", "TOP": "$HOME/a"}}, ["/h/a/b"]),
        ("empty-variable", {"command": "show /data/$(GPUYARD_RUN)"}, ["/data/train"]),
        ("empty-variable", {"command": "show", "setup": 'export OUT="/data/$(GPUYARD_RUN)"'}, ["/data/train"]),
        ("empty-variable", {"command": "show /data/$GPUYARD_RUN_$N", "env": {"N": "1"}}, ["/data/train_1"]),
        ("args", {"command": "show || echo failed", "args": ["--lr"]}, ["--lr"]),
        ("args", {"command": "show; sleep 0", "args": ["--lr"]}, ["--lr"]),
    ],
)
def test_its_siblings(mended, rule, keys, printed):
    assert json.loads(mended(rule, keys)) == printed


@pytest.mark.parametrize(
    "keys",
    [
        {"args": ["--out", "/data/$GPUYARD_RUN_ID"]},
        {"command": "true /data/$GPUYARD_RUNID"},
        {"command": None, "args": ["/data/$GPUYARD_RUN_ID"]},
        {"env": {"OUT": "$SCRATCH/run"}},
        {"env": {"SEED": "$SEED"}},
        {"volumes": [{"name": "data", "subPath": "$(GPUYARD_RUN)"}]},
        {"volumes": [{"name": "data", "mountPath": "/data/$GPUYARD_RUN"}]},
        {"workingDir": "/data/$GPUYARD_RUN_ID"},
        {"command": "(python t.py &)"},
        {"command": "tmux new-session -d python t.py"},
        {"command": "screen -dmS train python t.py"},
    ],
)
def test_refused_at_its_key(keys):
    (finding,) = errors(job(**keys))
    assert finding.path[2] in keys


def test_a_volumes_sub_path_takes_no_variable():
    assert [each.path[-1] for each in errors(edited(JOB, {V + "subPath": "runs/$GPUYARD_RUN"}))] == ["subPath"]


@pytest.mark.parametrize(
    "command",
    [
        "sh work &",
        "nohup sh work 2>&1 & disown",
        "sh work &\necho started $!",
        "for n in 1 2; do sh work & done",
        "sleep 0 & sh work &",
        ["bash", "-c", "sh work &"],
    ],
)
def test_a_program_in_the_background(mended, tmp_path, command):
    (tmp_path / "work").write_text("sleep 0.1; exit 7")
    with pytest.raises(subprocess.CalledProcessError) as failure:
        mended("background", {"command": command})
    assert failure.value.returncode == 7


@pytest.mark.parametrize(
    "keys",
    [
        {"command": "tensorboard --logdir /data & python t.py"},
        {"command": "python a.py & python b.py & wait"},
        {"command": "trap wait EXIT; python t.py &"},
        {"command": "python t.py '&' 2>&1 # &"},
        {"command": "make 'OUT=$(HOME)' /data/$GPUYARD_RUN_ID/${GPUYARD_RUN}_a $(nproc)"},
        {"command": ["bash", "-eo", "pipefail", "-c", "python t.py /data/$GPUYARD_RUN"]},
        {"command": "bash -c", "args": ["python t.py /data/$GPUYARD_RUN"]},
        {"command": None, "args": ["-c", "python t.py /data/$GPUYARD_RUN"]},
        {"command": "cat > head <<END\ntext\nEND\ntrue && printf %s", "args": ["a"]},
        {"command": "mkdir -p out && cp -r", "args": ["a", "out"]},
        {"args": ["dir=${oc.env:GPUYARD_RUN}", "name=${model}", "^a.*$", "costs $5"]},
        {"env": {"PS1": "$PWD> ", "LD_LIBRARY_PATH": "$ORIGIN/lib", "PRICE": "5$"}},
    ],
)
def test_what_works_gets_no_finding(keys):
    assert checked(job(**keys)).findings == []


def test_a_sentence_stays_as_it_is():
    text = "say 'hi' to $USER and $(HOME)"
    (template,) = templates({"kind": "job", "command": 'printf "%s|" "$TEXT"', "args": [text], "env": {"TEXT": text}})
    assert start(template) == f"{text}|{text}|"
