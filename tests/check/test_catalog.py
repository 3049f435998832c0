import json

import pytest

from gpuyard.base.units import GIB, MIB
from gpuyard.plan.cost import estimate
from gpuyard.platforms.gke.catalog.allocatable import allocatable
from gpuyard.platforms.gke.catalog.hardware import find_machine, gpus, takes
from gpuyard.stack.model.hardware import Machine
from tests.fixtures.save_state import frozen_tables
from tests.support import BASE, FIXTURES, checked, edited


@pytest.mark.parametrize(
    ("machine", "streaming", "cpu", "kibibytes"),
    [
        (find_machine("a2-highgpu-1g"), False, 11900, 80403000),
        (find_machine("a3-highgpu-8g"), False, 207410, 1885812064),
        (find_machine("e2-standard-4"), True, 3920, 13498416),
        (Machine("a TPU host", "", 224, 960 * GIB), False, 223370, 963544096),
    ],
)
def test_allocatable_matches_nodes_that_were_observed(machine, streaming, cpu, kibibytes):
    predicted = allocatable(machine, disk_gib=100, streaming=streaming)
    assert predicted.cpu == cpu
    assert predicted.memory == pytest.approx(kibibytes * 1024, abs=75 * MIB)
    assert predicted.disk == pytest.approx(47060071478, abs=1024)


def test_every_default_machine_takes_its_gpus():
    for gpu in gpus().values():
        assert all(takes(find_machine(name), gpu, count) for count, name in gpu.default_machines.items())


def test_what_live_pools_depend_on_is_frozen():
    """A new GPU or region only adds entries."""
    released = sorted(FIXTURES.glob("state-*/frozen.json"))
    assert released
    for file in released:
        assert json.loads(file.read_text()).items() <= frozen_tables().items()


def cost_of(edits):
    return estimate(checked(edited(BASE, edits)).plan())


def test_cost_counts_standing_gpus_and_whole_runs():
    plain, node = cost_of({}), (cost_of({"pools.a100.maxNodes": 3}).peak.known - cost_of({}).peak.known)
    assert node == pytest.approx(11.19, abs=0.01)
    assert plain.idle.known == pytest.approx(0.26, abs=0.01)
    standing = cost_of({"workloads": {"lab": {"kind": "workspace", "image": "x", "gpus": 1}}})
    assert standing.idle.known == pytest.approx(plain.idle.known + node)
    timed = cost_of({"workloads.train.timeLimit": "90m", "workloads.train.retries": 1})
    assert timed.per_run["train"].known == pytest.approx(node * 2 * 1.5 * 2)


def test_an_unknown_price_is_never_zero():
    shown = cost_of({"pools.a100.capacity": "flex-start", "workloads.train.timeLimit": "1h"}).to_json()
    assert (shown["lowerBound"], shown["perRun"], shown["lines"][-1]["peakPerHour"]) == (True, {"train": None}, None)


def test_a_kept_share_costs_by_the_month():
    cost = cost_of({"cluster.location": "us-central1", "volumes.data": {"kind": "filestore", "onDestroy": "keep"}})
    assert cost.to_json()["keptPerMonth"] == pytest.approx(1024 * 0.16)
