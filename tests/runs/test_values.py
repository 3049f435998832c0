"""What is typed after `--set`, `--env`, `--sweep` and `--` arrives as typed, or is refused."""

import re

import pytest

from gpuyard.base.errors import GpuyardError
from gpuyard.plan import check_file
from gpuyard.runs.overrides import Overrides
from tests.check.cases.teams import MANUAL, W
from tests.runs.test_proposals import proposed
from tests.support import BASE, edited, write_files, write_stack

KEY = "0123abcd" * 5
ALIASES = "[&a0 [x, x], " + ", ".join(f"&a{n + 1} [{', '.join([f'*a{n}'] * 9)}]" for n in range(11)) + "]"
AWKWARD = ["010", "1:30", "no", "NO", "3.10", "1e-4", "0x10", "1_000", "2026-01-01", "null", "~", "True", ".inf", "a#b"]


@pytest.mark.parametrize("text", AWKWARD)
def test_a_value_keeps_its_spelling(text):
    keys = [f"args=[{text}, '{text}']", f"env={{A: {text}}}", f"env.B={text}", f"command=[echo, {text}]"]
    made = proposed(MANUAL, keys, [f"C={text}"], [text], [f"D={text},x", f"E=[{text},x]"])
    spec = made.workload.spec
    assert (spec.args, spec.env, spec.command) == ([text] * 3, dict.fromkeys("ABCDE", text), ["echo", text])
    assert made.overrides.sweep == {"D": [text, "x"], "E": [text, "x"]}


@pytest.mark.parametrize(
    ("text", "field", "value"),
    [
        ("setup=null", "setup", []),
        ("setup=[]", "setup", []),
        ('setup=[ "a", "b" ]', "setup", ["a", "b"]),
        ('setup=[ "$A" = "b" ]', "setup", ['[ "$A" = "b" ]']),
        ('setup=[ "$A" ] || a', "setup", ['[ "$A" ] || a']),
        ("setup=[[ -f a ]]", "setup", ["[[ -f a ]]"]),
        ("setup={ a; b; }", "setup", ["{ a; b; }"]),
        ('command=["python", 3.10]', "command", ["python", "3.10"]),
        (r'args=["\ud83d\ude42\n", "a # b", ""]', "args", ["🙂\n", "a # b", ""]),
        (
            "podPatch.spec.terminationGracePeriodSeconds=60",
            "pod_patch",
            {"spec": {"terminationGracePeriodSeconds": 60}},
        ),
        ("podPatch.metadata.labels={a: no, b: 010}", "pod_patch", {"metadata": {"labels": {"a": "no", "b": "010"}}}),
        ("podPatch.metadata.annotations.a=b #c", "pod_patch", {"metadata": {"annotations": {"a": "b #c"}}}),
        ("podPatch.metadata.labels.a='1'", "pod_patch", {"metadata": {"labels": {"a": "1"}}}),
    ],
)
def test_set(text, field, value):
    assert getattr(proposed(MANUAL | {W + "setup": "true"}, [text]).workload.spec, field) == value


def test_a_key_inside_a_mapping_still_gets_its_type():
    (mount,) = proposed(MANUAL, ["volumes=[{name: data, readOnly: true, subPath: null}]"]).workload.spec.volumes
    assert (mount.read_only, mount.sub_path) == (True, None)


@pytest.mark.parametrize(
    "text",
    [
        f"args={ALIASES}",
        "args=" + "[" * 100_000,
        "args=[&a b]",
        "args=[!a b]",
        "args=[a] #b",
        "args=[a] b",
        "args=[a]: b",
        "args=[a\nb]",
        r'args=["\0"]',
        r'args=["\ud83d"]',
        "env={A: x,y}",
        "env={A: 1, A: 2}",
        "env={[a]: 1}",
    ],
    ids=lambda text: text[:20],
)
def test_set_refuses_what_yaml_would_change(text):
    with pytest.raises(GpuyardError, match="neither a list nor a mapping"):
        proposed(MANUAL, [text])


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("[0.1,0.01]", ["0.1", "0.01"]),
        ('["[1,2]", "[3,4]"]', ["[1,2]", "[3,4]"]),
        ("[1],[2]", ["[1]", "[2]"]),
        ("[1]", ["[1]"]),
        ("it's,that's", ["it's", "that's"]),
    ],
)
def test_sweep(text, values):
    assert Overrides.parse([], [], [], [f"X={text}"]).sweep == {"X": values}


@pytest.mark.parametrize("text", ["[1,2],[3,4]", "[[1,2],[3]]", "(0.9,0.99)", "{a,b}", '"a,b",c', "'a,b'", ALIASES])
def test_a_sweep_is_never_split_inside_brackets(text):
    with pytest.raises(GpuyardError, match="where a value ends"):
        Overrides.parse([], [], [], [f"X={text}"])


@pytest.mark.parametrize(
    "options",
    [
        {"args": ["--api-key", KEY]},
        {"args": ["--lr", "1", f"--wandb_key={KEY}"]},
        {"args": ["--token", KEY]},
        {"args": [f"logger.token={KEY}"]},
        {"args": ["--db-password", "hunter22"]},
        {"args": [f"hf_{KEY}"]},
        {"keys": [f"command=WANDB_API_KEY={KEY} python a.py"]},
        {"keys": [f"command=python a.py --hub_token '{KEY}'"]},
        {"keys": [f"setup=wandb login {KEY}"]},
    ],
)
def test_a_token_among_the_arguments_is_refused_and_not_shown(options):
    with pytest.raises(GpuyardError, match="credential") as refusal:
        proposed(MANUAL, **options)
    assert not re.search(f"{KEY}|hunter22", str(refusal.value))


def test_other_arguments_are_no_tokens():
    args = f"--revision {KEY} --eos_token </s> --initializer_token teapot --use_auth_token True --token --resume"
    args += " --api-key /secrets/key --max_token 4096 --key accuracy --secret my-secret"
    made = proposed(MANUAL, ['command=python a.py --token "$HF_TOKEN"'], args=args.split())
    assert made.workload.spec.args == args.split()


@pytest.mark.parametrize(
    ("edits", "written", "rule"),
    [
        ({"env": {"A": "VALUE"}}, "3.10", "quote-text"),
        ({"args": ["VALUE"]}, "010", "quote-text"),
        ({"image": {"build": ".", "args": {"CUDA": "VALUE"}}}, "12.0", "quote-text"),
        ({"image": {"build": ".", "args": {"WANDB_API_KEY": "VALUE"}}}, KEY, "credential"),
        ({"args": ["--api-key", "VALUE"]}, KEY, "credential"),
    ],
)
def test_the_stack_file_is_held_to_the_same(tmp_path, edits, written, rule):
    edits = {W + key: value for key, value in edits.items()} | {"registries.own.kind": "artifact-registry"}
    file = write_stack(tmp_path, edited(BASE, edits))
    write_files(tmp_path, {file.name: file.read_text().replace("VALUE", written), "Dockerfile": "FROM scratch"})
    assert {each.rule for each in check_file(file).findings} == {rule}
