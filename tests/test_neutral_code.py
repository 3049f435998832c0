"""Code that is for any platform reads facts from the plan, and never asks which sort of cluster or volume it has."""

import re

import pytest

from tests.support import ROOT

PACKAGE = ROOT / "infra/gpuyard"
NEUTRAL = sorted(
    file for file in PACKAGE.rglob("*.py") if file.relative_to(PACKAGE).parts[0] not in ("platforms", "sandbox")
)
_IS = r"(==|!=|\bin)\s*\(?"
ASKS = {
    "the cluster's sort": rf'\.on_gke\b|cluster(\.spec)?\.kind (==|!=|in|not in) |{_IS}"(standard|autopilot|existing)"',
    "a volume's kind": rf'{_IS}"(bucket|claim|filestore|lustre)"',
    "whether it is Ray": r'isinstance\(.*\bRay\b|kind\s*(==|!=|in)\s*\(?"ray-',
}


@pytest.mark.parametrize("question", ASKS)
def test_neutral_code_does_not_ask(question):
    found = [
        f"{file.relative_to(PACKAGE)}: {line.strip()}"
        for file in NEUTRAL
        if file.parent.name != "ray"
        for line in file.read_text().splitlines()
        if re.search(ASKS[question], line)
    ]
    assert found == []


@pytest.mark.parametrize(
    "line",
    [
        "if plan.cluster.on_gke:",
        'if cluster.kind != "standard":',
        "if plan.cluster.spec.kind not in kinds:",
        'if each.kind in ("filestore", "lustre"):',
        "if isinstance(workload.spec, Ray):",
    ],
)
def test_such_a_question_is_noticed(line):
    assert any(re.search(pattern, line) for pattern in ASKS.values())
