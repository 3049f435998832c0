"""Seeded stacks over the whole catalog."""

import random

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gpuyard.kinds import KINDS
from gpuyard.plan.summary import summarise
from gpuyard.platforms.gke.catalog.hardware import gpu_machines, gpus
from gpuyard.platforms.gke.catalog.zones import availability
from gpuyard.stack.model.hardware import region_of
from tests.support import BASE, checked, edited

_KNOWN_TROUBLE = [
    None,
    "",
    True,
    -1,
    0,
    1.5,
    10**12,
    "x",
    "$X",
    "é" * 70,
    [],
    [[]],
    [1],
    {"a": {"b": 1}},
    [{"name": 3}],
]
JUNK = st.sampled_from(_KNOWN_TROUBLE) | st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text("ab -:$é1\n", max_size=6),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["name", "kind", "a"]), inner),
    max_leaves=4,
)


def random_stack(rng):
    daring = rng.choice([0.05, 0.3])

    def some(**choices):
        return {key: rng.choice(values) for key, values in choices.items() if rng.random() < daring}

    gpu = rng.choice(list(gpus().values()))
    count, machine = rng.choice(list(gpu.default_machines.items()))
    zone = rng.choice(availability().offered(gpu.name if gpu.n1_limits else machine))
    zones = availability().regions[region_of(zone)]
    pool = {"gpu": rng.choice(gpu.short_names), "gpusPerNode": count} | some(
        gpusPerNode=[1, 2, 3, 8],
        machineType=[*gpu_machines(), "n1-highmem-96"],
        zones=[[each] for each in zones],
        capacity=["spot", "flex-start", "queued"],
        maxNodes=[2, 4],
        minNodes=[1, 3],
        localSsds=[1, 3],
        fastNetwork=[True],
        sharing=[{"mig": "1g.10gb"}, {"timeSlices": 4}],
        fallback=[["spot"], ["on-demand", "queued"]],
    )
    kind = rng.choice(list(KINDS))
    workload = {"kind": kind, "image": "rayproject/ray:2.53.0", "volumes": ["data"]} | some(
        gpus=[0, 1, 2, 16],
        cpu=[1, 23, 500],
        memory=["1Gi", "170Gi", "9Ti"],
        shm=["2Gi", "900Gi"],
        disk=["10Gi", "99Ti"],
    )
    if kind.endswith("job"):
        workload |= {"command": "true"} | some(nodes=[2, 5], timeLimit=["1h", "30d"])
    cluster = {"location": rng.choice([zone, region_of(zone), rng.choice(list(availability().regions))])}
    sections = {"cluster": cluster | some(kind=["autopilot"]), "pools": {"p": pool}, "workloads": {"w": workload}}
    return BASE | sections | some(budget=[{"maxPerHour": 5}])


def leaves(value, path=()):
    for key, item in value.items():
        yield (*path, key)
        if isinstance(item, dict):
            yield from leaves(item, (*path, key))


@pytest.mark.parametrize("seed", range(4))
def test_a_suggested_value_clears_its_finding(seed):
    rng, cleared, passed = random.Random(seed), 0, 0
    for _ in range(250):
        stack = random_stack(rng)
        result = checked(stack)
        passed += result.ok and bool(summarise(result.plan()))
        for finding in (each for each in result.findings if each.edit):
            after = checked(edited(stack, finding.edit)).findings
            assert (finding.rule, finding.severity, finding.path) not in [
                (e.rule, e.severity, e.path) for e in after
            ], (stack, str(finding))
            cleared += 1
    assert cleared > 100
    assert passed > 5


@settings(max_examples=600, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(st.integers(0, 10**6), st.data())
def test_junk_never_crashes(seed, data):
    stack = random_stack(random.Random(seed))
    keys = ["head", "workerGroups", "env", "podPatch", "faultTolerance", "after", "setup", "args", "code", "queue"]
    places = [*leaves(stack), *(("workloads", "w", key) for key in keys), ("secrets",), ("queues",), ("operators",)]
    result = checked(edited(stack, {data.draw(st.sampled_from(places)): data.draw(JUNK)}))
    assert all(each.message and each.fix for each in result.findings)
    assert not result.ok or summarise(result.plan())
