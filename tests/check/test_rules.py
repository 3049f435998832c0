"""Each kind of mistake is refused at its own key, and a suggested edit clears it."""

import importlib
import pkgutil

import pytest

import gpuyard.plan  # noqa: F401  # declares every rule
from gpuyard.base.findings import RULES
from gpuyard.base.keys import dotted
from gpuyard.plan import check_file
from tests.check import cases
from tests.check.cases import P, V, W
from tests.support import BASE, STACKS, checked, edited, errors

TOPICS = [importlib.import_module(f"{cases.__name__}.{each.name}") for each in pkgutil.iter_modules(cases.__path__)]
REFUSED, WARNED, ACCEPTED, ELSEWHERE = (
    [row for topic in TOPICS for row in getattr(topic, table, [])]
    for table in ("REFUSED", "WARNED", "ACCEPTED", "ELSEWHERE")
)


@pytest.mark.parametrize(("edits", "rule", "path"), REFUSED, ids=lambda each: each if isinstance(each, str) else "")
def test_refused(edits, rule, path):
    stack = edited(BASE, edits)
    (finding,) = errors(stack)
    assert (finding.rule, dotted(finding.path)) == (rule, path)
    assert finding.fix
    if finding.edit:
        assert errors(edited(stack, finding.edit)) == []


@pytest.mark.parametrize(("edits", "rule"), WARNED)
def test_warned(edits, rule):
    assert [(each.rule, each.severity) for each in checked(edited(BASE, edits)).findings] == [(rule, "warning")]


@pytest.mark.parametrize("edits", ACCEPTED)
def test_accepted(edits):
    assert errors(edited(BASE, edits)) == []


def test_every_rule_has_a_case():
    assert RULES.keys() - set(ELSEWHERE) == {rule for _, rule, *_ in (*REFUSED, *WARNED)}


def test_all_findings_come_at_once():
    stack = edited(BASE, {P + "zones": ["europe-west4-c"], W + "nodse": 2, V + "name": "Bad", "budget.maxPerHour": "x"})
    assert {each.rule for each in errors(stack)} == {"gpu-zone", "unknown-key", "name", "bad-value"}


def test_a_fatal_rule_cannot_be_ignored():
    found = errors(edited(BASE, {W + "pool": "nope", "checks.ignore": ["reference"]}))
    assert [each.rule for each in found] == ["reference"]


@pytest.mark.parametrize("name", STACKS)
def test_the_examples_pass(name):
    assert [each for each in check_file(STACKS[name]).findings if each.rule != "end-of-support"] == []
