"""`gpuyard diff` in a real git repository."""

import json
import re

import pytest

from gpuyard.lifecycle.review.compare import compare
from gpuyard.lifecycle.review.report import COMMENT_LIMIT, MARKER, as_markdown, code
from tests.check.cases.patches import CHART, EXPIRY
from tests.support import BASE, commit_all, edited, gpuyard, make_project, write_files, write_stack

START = edited(
    BASE, {"workloads.train.code": "src", "workloads.train.timeLimit": "1h", "secrets.hf": {"secure": "v1:old"}}
)


@pytest.fixture
def project(tmp_path):
    made = make_project(tmp_path / "infra", dev=START, old=BASE, same=BASE)
    (made.root / "src").mkdir()
    (made.root / "src/a.py").write_text("1")
    commit_all(tmp_path)
    return made


def test_changed_code_and_added_and_removed_stacks(project):
    assert compare(project, "HEAD") == []
    (project.root / "src/a.py").write_text("2")
    (project.root / "Pulumi.old.yaml").rename(project.root / "Pulumi.new.yaml")
    write_stack(project.root, edited(START, {"pools.a100.maxNodes": 4}))
    stacks = {
        each["name"]: each
        for each in json.loads(gpuyard("diff", "--base", "HEAD", "--json", cwd=project.root).stdout)["stacks"]
    }
    assert {name: each["status"] for name, each in stacks.items()} == {
        "dev": "changed",
        "new": "added",
        "old": "removed",
    }
    assert stacks["dev"]["dangers"] == ["Ends the job `train` if it is running, and starts it again."]
    assert [each["path"] for each in stacks["dev"]["edits"]] == ["pools.a100.maxNodes", "workloads.train.code"]
    assert stacks["dev"]["costs"]["after"]["peakPerHour"] > stacks["dev"]["costs"]["before"]["peakPerHour"] + 20
    assert "goes on billing" in stacks["old"]["dangers"][0]


def test_the_files_that_differ_are_named(project):
    write_files(project.root, {"src/a.py": "2", "src/new `x`.py": "", "src/.env": "A=1"})
    output = gpuyard("diff", "--base", "HEAD", "--markdown", cwd=project.root).stdout
    assert f"(changed `a.py`, added {code('new `x`.py')})" in output
    assert "gpuyard leaves out .env (an environment file)" in output
    (project.root / "src/a.py").unlink()
    assert "removed a.py" in gpuyard("diff", "--base", "HEAD", cwd=project.root).stdout


def test_text_stays_text_and_secrets_never_show(project):
    hostile = "x`` </details> @everyone\n# [a](b)"
    env = {"NOTE": hostile, "API_KEY": "0123456789abcdef"}
    write_stack(
        project.root,
        edited(START, {"workloads.train.env": env, "secrets": {"hf": {"secure": "v1:new"}, "p": "plain-one"}}),
    )
    done = gpuyard("diff", "--base", "HEAD", "--markdown", cwd=project.root)
    assert (done.returncode, done.stdout.startswith(MARKER)) == (1, True)
    assert code(json.dumps(hostile)) in done.stdout
    assert code(hostile) == "``` x`` </details> @everyone\\n# [a](b) ```"
    assert not [secret for secret in ("0123456789abcdef", "plain-one", "v1:") if secret in done.stdout]


def test_a_huge_change_fits_a_comment(project):
    junk = {f"{'w' * 40}{n}": {"kind": "job", "日" * 300: 1} for n in range(60)}
    for number in range(30):
        write_stack(project.root, edited(BASE, {"workloads": junk}), f"s{number}")
    assert 5000 < len(as_markdown(compare(project, "HEAD")).encode()) < COMMENT_LIMIT


def test_an_unknown_revision_is_named(project):
    assert "git has no revision nope" in gpuyard("diff", "--base", "nope", cwd=project.root).stderr


def test_a_changed_program_is_a_change_whose_effect_is_not_guessed(project):
    write_files(project.root, {"__main__.py": "import extra\n", "extra.py": "import json\n", "notes.py": ""})
    commit_all(project.root.parent)
    write_files(project.root, {"notes.py": "unused = 1\n"})
    assert compare(project, "HEAD") == []
    write_files(project.root, {"extra.py": "not python(\n", "requirements.txt": "gpuyard\n"})
    (change,) = compare(project, "HEAD", "same")
    assert [each.files for each in change.edits] == [{"extra.py": "changed", "requirements.txt": "added"}]
    assert change.steps is None
    assert "--preview" in change.note


def test_other_config_is_a_change_whose_value_is_not_shown(project):
    write_stack(project.root, BASE | {"gcp:impersonateServiceAccount": "hunter2"}, "same")
    output = gpuyard("diff", cwd=project.root).stdout
    assert "gcp:impersonateServiceAccount added" in output
    assert "hunter2" not in output


def test_a_patch_that_deletes_objects_and_a_removed_chart_are_dangers(tmp_path):
    project = make_project(tmp_path, dev=edited(BASE, CHART))
    commit_all(tmp_path)
    write_stack(project.root, edited(BASE, {"volumes.data.patch": EXPIRY}))
    (stack,) = json.loads(gpuyard("diff", "--base", "HEAD", "--json", cwd=project.root).stdout)["stacks"]
    assert sorted(each[:48] for each in stack["dangers"]) == [
        "Uninstalls the chart `dcgm`. Helm deletes the vo",
        "With `volumes.data.patch`, Google deletes the ob",
    ]


def test_a_credential_is_never_printed(project):
    values = {"AWS_SECRET_ACCESS_KEY": "wJalrXUtnFEMI/K7MDENG/bPxRfiCYzzzzzzzzzz", "DB": "postgres://ml:hunter2@db/ml"}
    write_stack(project.root, edited(START, {"workloads.train.env": values}))
    for form in ([], ["--json"], ["--markdown"]):
        done = gpuyard("diff", "--base", "HEAD", *form, cwd=project.root)
        assert "credential" in done.stdout
        assert not re.search("wJalr|hunter2", done.stdout + done.stderr)


@pytest.mark.parametrize(
    ("edits", "danger"),
    [
        ({"workloads.lab.pip": ["numpy"]}, "Restarts the workspace `lab`."),
        ({"workloads.tracking": {"kind": "mlflow", "volumes": ["data"]}}, None),
        ({"workloads.lab.enabled": False}, "Removes the workspace `lab`."),
        ({"pools.a100.diskSize": "300Gi"}, "Takes the node of the workspace `lab`."),
        ({"pools.a100.maxNodes": 4, "workloads.train.retries": 1}, None),
    ],
)
def test_an_edit_that_wipes_a_workspace_is_a_danger(tmp_path, edits, danger):
    lab = {"kind": "workspace", "image": "x", "gpus": 1, "idleStop": "1h", "volumes": ["data"]}
    start = edited(BASE, {"workloads.lab": lab})
    project = make_project(tmp_path, dev=start)
    commit_all(tmp_path)
    write_stack(tmp_path, edited(start, edits))
    (change,) = compare(project, "HEAD")
    assert [each.partition(" Unsaved work is lost")[0] for each in change.dangers if "`lab`" in each] == [
        danger
    ] * bool(danger)
