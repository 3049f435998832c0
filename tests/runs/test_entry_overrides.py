"""What `submit` makes of a template whose `pool` is a list."""

import pytest

from gpuyard.base.errors import GpuyardError
from tests.check.cases import W
from tests.check.cases.pool_lists import L4, TEAM, then
from tests.runs.test_proposals import proposed

TEMPLATE = then(nodes=4, env={"A": "l4"}) | {W + "env": {"A": "job"}, W + "moveAfter": "5m", W + "start": "manual"}
TEMPLATE |= {"pools.t4": {"gpu": "t4", "maxNodes": 2}}
FIRST, SECOND = ("a100", 2, "job"), ("l4", 4, "l4")


@pytest.mark.parametrize(
    ("options", "entries"),
    [
        ({}, [FIRST, SECOND]),
        ({"keys": ["pool=l4"]}, [SECOND]),
        ({"keys": ["pool=a100"]}, [FIRST]),
        ({"keys": ["pool=t4"]}, [("t4", 2, "job")]),
        ({"keys": ["pool=[l4,a100]"]}, [SECOND, FIRST]),
        ({"keys": ["pool=[{pool: l4, nodes: 3}, l4]"]}, [("l4", 3, "job"), SECOND]),
        ({"keys": ["nodes=1"]}, [("a100", 1, "job"), ("l4", 1, "l4")]),
        ({"keys": ["nodes=3", "pool=l4"]}, [("l4", 3, "l4")]),
        ({"env": ["A=mine"]}, [("a100", 2, "mine"), ("l4", 4, "mine")]),
        ({"keys": ["env.A=mine"]}, [("a100", 2, "mine"), ("l4", 4, "mine")]),
        ({"keys": ["env={A: mine}"]}, [("a100", 2, "mine"), ("l4", 4, "mine")]),
        ({"sweep": ["A=1,2"]}, [("a100", 2, "1"), ("l4", 4, "1")]),
    ],
)
def test_a_pool_brings_its_settings_and_a_given_value_wins(options, entries):
    found = proposed(TEMPLATE, **options).workload.entries
    assert [(pod.pool.key, pod.replicas, pod.env["A"]) for each in found for pod in each.pods] == entries
    assert None not in [each.entry for each in found]  # so each has $GPUYARD_POOL


@pytest.mark.parametrize(
    ("edits", "keys", "words"),
    [
        ({}, ["pool=l44"], "pools has no l44"),
        ({}, ["pool=[]"], "names no pool"),
        ({}, ["pool=[l4,l4]"], "already asks l4"),
        ({}, ["pool=[[l4]]"], r"pool\[0\]"),
        ({}, ["pool.nodes=1"], "belongs in a list"),
        ({}, ["pool=null"], "say which pool"),
        ({}, ["pool=l4", "moveAfter=1m"], "no other pool"),
        ({}, ["nodes=3"], r"pool\[0\].nodes: this needs 3 nodes"),
        (TEAM, ["pool=a100"], "quota of 0"),
        (TEAM, ["pool=[a100,l4]"], "no quota on a100"),
    ],
)
def test_refused(edits, keys, words):
    with pytest.raises(GpuyardError, match=words):
        proposed(TEMPLATE | edits, keys)


def test_a_template_with_one_pool_can_be_given_a_list():
    made = proposed(L4 | {W + "pool": "a100"}, ["pool=[l4,a100]", "moveAfter=1m"])
    assert [(each.spec.pool, each.spec.move_after) for each in made.workload.entries] == [("l4", 60), ("a100", 60)]


def test_a_team_s_run_has_and_pays_for_only_the_entries_that_it_can_use():
    made = proposed(TEMPLATE | TEAM)
    assert [each.queue.key for each in made.workload.entries] == ["nlp.l4"]
    assert made.per_hour == proposed(TEMPLATE, ["pool=l4"]).per_hour


def test_a_sweep_s_budget_counts_the_dearest_entry():
    limited = TEMPLATE | {W + "pool": ["l4", "a100"], W + "timeLimit": "1h", "budget.maxPerRun": 50}
    assert proposed(limited, ["pool=l4"], sweep=["B=1,2"]).at_most.most < 50
    with pytest.raises(GpuyardError, match=r"budget\.maxPerRun"):
        proposed(limited, sweep=["B=1,2"])
