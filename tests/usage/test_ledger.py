"""The ledger's pages, its prices, and what `cost` makes of it."""

import json
import random

import pytest

from gpuyard.agent import ledger
from gpuyard.agent.ledger import Entry, Head, ended_since, read_head, store, write_head
from gpuyard.agent.shares import charge
from gpuyard.base.errors import GpuyardError
from gpuyard.kinds import objects_of
from gpuyard.plan.cost import estimate, workload_per_hour
from gpuyard.plan.rates import rates_of
from gpuyard.runs.history import History
from gpuyard.runs.usage.spend import spend_in_ledger
from tests.support import BASE, checked, edited, errors

HOUR, NOW = 3600, 1_800_000_000
JOB = {"kind": "job", "image": "x", "command": "true"}
ELSEWHERE = {
    "cluster": {"kind": "existing", "context": "c"},
    "pools": {"big": {"gpusPerNode": 8, "maxNodes": 2, "price": 40, "nodeSelector": {"pool": "big"}}},
    "workloads": {"train": JOB | {"pool": "big", "gpus": 1, "timeLimit": "2h"}},
}


class Shelf(dict):
    """Fails at the write that `fails_at` counts down to, either before or after it has taken effect."""

    def __init__(self, room=None):
        self.room, self.fails_at, self.read = room, -1, []

    def get(self, name):
        self.read.append(name)
        return super().get(name)

    def put(self, name, data):
        self.fails_at -= 2
        if self.fails_at != -1:
            self[name] = data
        if self.fails_at in (-1, 0):
            self.fails_at = -2
            raise OSError("killed")


def entry(number, start=NOW - HOUR, end=NOW, user="ada"):
    return Entry(f"run-{number}", "train", user, start, end, 2, 10, [])


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    monkeypatch.setattr(ledger, "PAGE", 3)


@pytest.mark.parametrize("seed", range(20))
def test_a_kill_at_any_write_loses_and_doubles_nothing(seed):
    draw, shelf, wanted = random.Random(seed), Shelf(), set()
    while len(wanted) < 40:
        wanted |= {f"run-{len(wanted) + each}" for each in range(draw.randint(1, 8))}
        head, shelf.fails_at = read_head(shelf, "a") or Head(), draw.choice([-2, *range(1, 9)])
        head.closed += [entry(each[4:]) for each in sorted(wanted - head.done)]
        head.done |= wanted
        try:
            write_head(shelf, "a", head)
        except OSError:
            continue
        assert sorted(each.run for each in ended_since(shelf, "a", read_head(shelf, "a"), 0)) == sorted(wanted)


def test_a_full_book_drops_its_oldest_pages_and_says_so():
    shelf = Shelf(room=4)
    write_head(
        shelf, "a", Head(NOW, closed=[entry(n, NOW - (30 - n) * HOUR, NOW - (29 - n) * HOUR) for n in range(19)])
    )
    assert len(shelf) == 1 + 4
    found = spend_in_ledger(History(shelf, {"a": "ml"}, True), 0, NOW)
    assert sorted(int(whose["run"][4:]) for whose, _ in found.by(["run"])) == list(range(9, 19))
    assert "The ledger of ml is full" in found.notes[0]
    shelf.read.clear()
    recent = spend_in_ledger(History(shelf, {"a": "ml"}, True), NOW - 13 * HOUR, NOW)
    assert (recent.total.runs, len(shelf.read), "is full" in str(recent.notes)) == (2, 2, False)


def test_a_pod_that_runs_counts_until_now_unless_the_book_is_no_longer_kept():
    shelf = Shelf()
    write_head(shelf, "a", Head(NOW, closed=[entry(0, user=None)], open={"uid": entry(0, user=None)}))
    kept, left = (spend_in_ledger(History(shelf, {"a": "ml"}, True), 0, NOW + later) for later in (36, HOUR))
    assert (kept.total.runs, kept.total.cost.known, left.total.cost.known) == (1, pytest.approx(20.1), 20)
    assert ["last written at" in str(each.notes) for each in (kept, left)] == [False, True]


def test_only_an_administrator_sees_a_team_that_has_been_removed():
    shelf = Shelf()
    store(shelf, "dev/books", {"dev": "", "dev-old": "old", "dev-new": "new"})
    write_head(shelf, "dev-old", Head(NOW - 9 * HOUR, closed=[entry(0)]))
    write_head(shelf, "dev-new", Head(NOW, closed=[entry(1)]))
    all_of, own = (
        spend_in_ledger(History.on(shelf, "dev", places), 0, NOW)
        for places in ({"": "dev", "new": "dev-new"}, {"new": "dev-new"})
    )
    assert [sorted(whose["team"] for whose, _ in each.by(["team"])) for each in (all_of, own)] == [
        ["new", "old"],
        ["new"],
    ]
    assert "last written" not in str(all_of.notes)


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda shelf: shelf.pop("a/ledger/0"), "part of it is missing"),
        (lambda shelf: shelf.update({"a/ledger/head": b"oops"}), "is damaged"),
        (lambda shelf: store(shelf, "a/ledger/head", {"format": 2}), "too old"),
    ],
)
def test_a_damaged_book_gives_a_message_and_no_smaller_sum(damage, said):
    write_head(shelf := Shelf(), "a", Head(NOW, closed=[entry(n) for n in range(4)]))
    damage(shelf)
    with pytest.raises(GpuyardError, match=said):
        spend_in_ledger(History(shelf, {"a": "ml"}, True), 0, NOW)


def pod_of(plan, key):
    """A workload's pod as the API server stores it, which fills in requests from limits."""
    body = next(each.body for each in objects_of(plan.cluster, plan.workloads[key]).parts if each.body["kind"] == "Job")
    pod = json.loads(json.dumps(body["spec"]["template"]))
    for resources in (each["resources"] for each in pod["spec"]["containers"]):
        resources["requests"] = {k: str(v) for k, v in (resources.get("limits", {}) | resources["requests"]).items()}
    return pod


H100 = {"pools.a100": {"gpu": "h100", "gpusPerNode": 8}, "cluster.location": "us-central1"}


@pytest.mark.parametrize(
    ("edits", "gpus", "part"),
    [
        (H100 | {"workloads.train": JOB | {"pool": "a100", "gpus": 1}}, 1, 1 / 8),
        (H100 | {"workloads.train": JOB | {"pool": "a100"}}, 8, 1),
        (
            {"pools.a100": {"gpu": "l4", "sharing": {"timeSlices": 4}}, "workloads.train": JOB | {"pool": "a100"}},
            0.25,
            0.25,
        ),
        ({"workloads.train": JOB | {"gpus": 0}}, 0, None),
        ({"cluster": {"kind": "autopilot", "location": "us-central1"}, "workloads.train": JOB | {"gpus": 0}}, 0, 1),
    ],
)
def test_the_ledger_and_a_record_charge_a_run_the_same_part_of_its_node(edits, gpus, part):
    plan = checked(edited(BASE, edits)).draft
    shared, whole = (workload_per_hour(plan, plan.workloads["train"], each).known for each in (True, False))
    held, price = charge(pod_of(plan, "train"), {}, rates_of(plan))
    assert (held, price.per_hour) == (gpus, pytest.approx(shared))
    assert shared == pytest.approx(whole * part) if part else 0 < shared < whole / 2


def test_a_pod_with_no_gpu_on_a_gpu_node_pays_by_its_cpu_and_memory():
    rates = rates_of(checked(ELSEWHERE).plan())
    pod = {"spec": {"containers": [{"resources": {"requests": {"cpu": "50", "memory": "100G"}}}]}}
    node = {"metadata": {"labels": {"pool": "big"}}, "status": {"allocatable": {"cpu": "100000m", "memory": "1T"}}}
    assert charge(pod, node, rates)[1].per_hour == pytest.approx(40 * (0.5 + 0.1) / 2)
    assert charge(pod, {}, rates)[1].unpriced == ["nodes that are in no pool"]


def test_a_pool_s_price_gives_an_existing_cluster_a_cost_and_a_budget():
    cost = estimate(checked(ELSEWHERE).plan())
    assert (cost.peak.known, cost.per_run["train"].known) == (80, 80)
    assert errors(ELSEWHERE | {"budget": {"maxPerHour": 80}}) == []
    assert "costs at least $80.00" in str(errors(ELSEWHERE | {"budget": {"maxPerHour": 79}}))
    for bad in (-1, "a lot", float("nan"), True):
        assert "price" in str(errors(edited(ELSEWHERE, {"pools.big.price": bad})))
    assert "for existing clusters" in str(errors(edited(BASE, {"pools.a100.price": 3})))
