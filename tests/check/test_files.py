"""Files as people write them, and the commands that read them."""

import json
import subprocess
import sys

import pytest

from gpuyard.plan import check_file
from gpuyard.plan.summary import summarise
from gpuyard.stack.spec.yamlfile import read_yaml
from tests.support import BASE, ROOT, edited, gpuyard, write_stack

CLEAN = """\
config:
  gcp:project: my-project
  gpuyard:cluster:
    location: europe-west4
  gpuyard:pools:
    a100:
      gpu: a100
      maxNodes: 4
  gpuyard:workloads:
    one: {kind: job, image: x, command: a, pool: a100}
    two: {kind: job, image: x, command: b, pool: a100}
"""
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12))


def check_text(folder, text):
    (file := folder / "Pulumi.dev.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return check_file(file)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "  # why\r\n"),
        CLEAN.encode("utf-16"),
        f"---\n{CLEAN}...\n",
        CLEAN.replace("4\n", '4"\n').replace(": 4", ': "4').replace("europe", '" Europe'),
        CLEAN.replace("one: {", "one: &j {").replace(
            "{kind: job, image: x, command: b, pool: a100}", "{<<: *j, command: b}"
        ),
    ],
)
def test_spellings_give_the_clean_result(tmp_path, text):
    assert summarise(check_text(tmp_path, text).plan()) == summarise(check_text(tmp_path, CLEAN).plan())


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        (CLEAN.replace("      gpu:", "\tgpu:"), 7, "tab"),
        (CLEAN.replace("maxNodes: 4", "gpu: t4"), 8, "already a key here, on line 7"),
        ("", 1, "empty"),
        (CLEAN.replace("config:", "configs:"), 1, "no `config:`"),
        (CLEAN.replace("gpuyard:workloads", "workloads"), 9, "does not see"),
        (CLEAN.replace(": 4", ": 010"), 8, "octal number 8"),
        (CLEAN.replace("command: a", "command: a, runId: 2026-12-25"), 10, "time stamp"),
        (CLEAN.replace("command: a", "command: a, env: {V: 1.30}"), 10, "delivers 1.30 as 1.3"),
        (CLEAN.replace("command: a", f"command: a, runId: {'9' * 20}"), 10, "cannot hold"),
        (CLEAN + "  gcp:accessToken: x\n", 12, "credential"),
        (
            CLEAN.replace("command: a", f"command: a, env: {{A: {'a' * 70_000}, B: {'b' * 70_000}}}"),
            1,
            "Pulumi can deliver",
        ),
        ("#" * 5_000_001, None, "5 MB"),
        ("config: " + "[" * 100_000, 1, "50 levels"),
        ("config:\n" + "- " * 100_000, 1, "50 levels"),
        ("config: &a [*a]", 1, "no alias inside its own anchor"),
        (f"a: &a {'x' * 1_000_000}\nb: [{', '.join(['*a'] * 5000)}]", 1, "too large"),
        (BOMB, 1, "too large"),
        (b"config: \xff\x00", None, "UTF-8"),
    ],
    ids=lambda each: str(each)[:12],
)
def test_the_cause_is_named(tmp_path, text, line, words):
    (finding,) = check_text(tmp_path, text).findings
    assert finding.line == line
    assert words in str(finding)


def test_an_anchor_may_be_defined_again_and_a_tag_keeps_text(tmp_path):
    (tmp_path / "x").write_text("[&a 1, *a, &a {k: 2}, *a, {k: 3, <<: [*a, {j: 4}]}, !!str 010]")
    assert read_yaml(tmp_path / "x").data == [1, 1, {"k": 2}, {"k": 2}, {"k": 3, "j": 4}, "010"]


def test_values_from_an_environment_are_not_checked_and_that_is_said(tmp_path):
    (finding,) = check_text(tmp_path, f"environment: [shared]\n{CLEAN}").findings
    assert (finding.rule, finding.severity) == ("environment", "warning")


def test_scalars_are_typed_as_pulumi_types_them(tmp_path):
    (tmp_path / "x").write_text("[yes, 1:30, 0806, 0x10, 1_000, 1e-6, 2.0, True, ~, '1']")
    assert read_yaml(tmp_path / "x").data == ["yes", "1:30", 806, 16, 1000, 1e-6, 2, True, None, "1"]


def test_the_json_contract_and_exit_codes(tmp_path):
    done = gpuyard("check", "--json", write_stack(tmp_path, edited(BASE, {"pools.a100.zones": ["europe-west4-c"]})))
    report = json.loads(done.stdout)
    assert (done.returncode, report["ok"], report["findings"][0]["path"]) == (1, False, "pools.a100.zones")
    assert report["findings"][0].keys() >= {"rule", "severity", "file", "line", "path", "message", "fix"}
    assert [
        gpuyard(*args).returncode for args in (["check", "-s", "gpu-dev"], ["check", "-s", "x"], ["check", "--x"])
    ] == [0, 1, 2]
    shown = json.loads(gpuyard("show", "--json", "-s", "gpu-dev").stdout)
    assert (shown["pools"]["a100"]["machineType"], shown["pools"]["a100"]["zones"]) == (
        "a2-ultragpu-2g",
        ["europe-west4-a"],
    )


def test_check_imports_no_pulumi():
    argv = [sys.executable, "-X", "importtime", "-m", "gpuyard", "check", "-s", "gpu-dev"]
    imported = subprocess.run(argv, cwd=ROOT, capture_output=True, text=True, check=True).stderr
    assert "pydantic" in imported
    assert not [name for name in ("pulumi", "kubernetes", "google") if f" {name}" in imported]


def test_gpus_are_found_by_region_and_price():
    done = gpuyard("gpus", "l4", "--region", "europe-west4", "--max-price", "0.5", "--json")
    offers = json.loads(done.stdout)["offers"]
    assert offers
    assert all(each["region"] == "europe-west4" and each["spotPerHour"] <= 0.5 for each in offers)
