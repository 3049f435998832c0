"""What the tables of cases cannot hold: the schedule as days pass, and that a warning's edit clears it."""

from datetime import date

import pytest

from gpuyard.platforms.gke.catalog.custom_machines import nearest_shape
from gpuyard.platforms.gke.catalog.hardware import find_machine
from gpuyard.platforms.gke.rules import gke_version
from tests.check.cases.google import WARNED
from tests.support import BASE, checked, edited


@pytest.mark.parametrize(
    ("version", "channel", "day", "severities"),
    [
        ("1.34", "regular", "2027-01-25", []),
        ("1.34", "regular", "2030-01-01", ["warning"]),  # it may be the floor of a cluster that is up
        ("1.33", "extended", "2027-01-25", []),
        ("1.37", "stable", "2026-12-28", ["warning"]),
        ("1.37", "stable", "2027-02-01", []),
        ("1.39", "rapid", "2026-12-28", ["error"]),
        ("1.39", "rapid", "2027-06-01", ["warning"]),
    ],
)
def test_a_version_is_judged_by_the_day(monkeypatch, version, channel, day, severities):
    monkeypatch.setattr(gke_version, "today", lambda: date.fromisoformat(day))
    stack = edited(BASE, {"cluster.version": version, "cluster.releaseChannel": channel})
    assert [each.severity for each in checked(stack).findings] == severities


def test_a_warning_s_edit_clears_it():
    stacks = [edited(BASE, edits) for edits, _ in WARNED]
    fixed = [edited(stack, each.edit) for stack in stacks for each in checked(stack).findings if each.edit]
    assert len(fixed) > 10
    assert [str(each) for stack in fixed for each in checked(stack).findings] == []


@pytest.mark.parametrize(
    ("written", "nearest"),
    [
        ("custom-1-1024", "custom-1-1024"),
        ("n2-custom-34-65536", "n2-custom-36-65536"),
        ("n2d-custom-12-16000", "n2d-custom-16-16128"),
        ("n2-custom-2-32768", "n2-custom-2-32768-ext"),
        ("e2-custom-2-32768", "e2-custom-2-16384"),
        ("n1-custom-0-0", "n1-custom-1-1024"),
    ],
)
def test_the_nearest_custom_machine(written, nearest):
    assert nearest_shape(find_machine(written)) == nearest
