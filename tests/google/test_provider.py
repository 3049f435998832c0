"""What gpuyard sends to Google's provider, and what it believes about that provider's verdicts."""

import collections.abc
import importlib
import typing

import pytest
from pulumi import _types as sdk_types

from gpuyard.base.errors import GpuyardError
from gpuyard.base.keys import changed_paths
from gpuyard.plan import check_file
from gpuyard.platforms.gke.live.replacing import replaces
from gpuyard.sandbox.bridge.terraform import State
from gpuyard.sandbox.bridge.tokens import DATA_SOURCES, RESOURCES
from gpuyard.stack.model import google_types as types
from gpuyard.stack.model.ids import id_of
from gpuyard.stack.model.state import Resource
from pulumi_gpuyard.program.inventory import inventory
from tests.support import BASE, STACKS, checked, edited

P = "pools.a100."
START = edited(
    BASE,
    {
        "cluster.location": "us-central1",
        "pools.a100": {"gpu": "t4", "maxNodes": 2, "zones": ["us-central1-a"]},
        "volumes.share": {"kind": "filestore", "onDestroy": "keep"},
        "volumes.fast": {"kind": "lustre", "onDestroy": "keep"},
        "registries.ml": {"kind": "artifact-registry"},
    },
)
EDITS = [
    {"cluster.labels": {"a": "b"}},
    {"cluster.name": "other"},
    {"cluster.location": "us-central1-a"},
    {"cluster.privateNodes": False},
    {"cluster.releaseChannel": "stable", "cluster.version": "1.35", "cluster.maintenance": "auto"},
    {"cluster.imageStreaming": True},
    {"cluster.network": {"name": "a", "subnet": "b"}},
    {"cluster.namespace": "other", "volumes.data.readOnly": True},
    {"cluster.kind": "autopilot"},
    {"pools.fast": {"gpu": "h100", "gpusPerNode": 8, "fastNetwork": True}, "workloads.train.pool": "a100"},
    {"volumes.share.size": "2Ti", "volumes.fast.size": "18000Gi", "volumes.data.onDestroy": "delete"},
    {P + "maxNodes": 5, P + "minNodes": 0},
    {P + "zones": ["us-central1-b"]},
    {P + "machineType": "n1-standard-16"},
    {P + "diskSize": "300Gi"},
    {P + "labels": {"a": "b"}, P + "taints": [{"key": "a", "value": "b"}]},
    {P + "gpusPerNode": 2},
    {P + "driver": "latest"},
    {P + "localSsds": 1},
    {P + "sharing": {"timeSlices": 2}},
    *({P + "capacity": capacity} for capacity in ("spot", "flex-start", "queued")),
    {P + "capacity": "reservation", P + "reservation": "mine"},
]


def google_resources(plan):
    """Each resource's type and inputs, by URN. A service agent is left out, because only the beta provider has it."""
    found = ((Resource(urn).token, urn, each["inputs"]) for urn, each in inventory(plan).items())
    return {urn: (token, inputs) for token, urn, inputs in found if token.startswith("gcp:") and token != types.AGENT}


def config_of(terraform, token, inputs):
    return RESOURCES[token], terraform.resources[RESOURCES[token]].to_terraform(inputs)


def create_all(terraform, resources):
    """Creates what is not IAM, for which the provider sleeps. Returns the states."""
    order, states = list(RESOURCES), {}
    for urn, (token, inputs) in sorted(resources.items(), key=lambda item: order.index(item[1][0])):
        if not inputs.keys() & {"member", "accountId"}:
            kind, config = config_of(terraform, token, inputs)
            states[urn] = terraform.apply(kind, terraform.plan(kind, State(), config))
    return states


def test_every_google_resource_of_every_stack_is_valid(terraform):
    found = [each for file in STACKS.values() for each in google_resources(check_file(file).plan()).values()]
    assert len(found) > 300
    for token, inputs in found:
        terraform.validate(*config_of(terraform, token, inputs))
    assert not [token for token, _ in found if "iam" in token.lower() and not token.endswith("Member")]


@pytest.mark.parametrize("planted", [{"nodeConfig.machineTyp": "x"}, {"autoscaling.locationPolicy": "any"}])
def test_a_planted_bad_field_is_refused(terraform, planted):
    token, inputs = next(
        each for urn, each in google_resources(checked(BASE).plan()).items() if urn.endswith("NodePool::a100")
    )
    with pytest.raises(GpuyardError, match=r"machineTyp|location_policy"):
        terraform.validate(*config_of(terraform, token, edited(inputs, planted)))


def test_the_provider_gives_the_ids_and_the_verdicts_that_gpuyard_expects(terraform):
    start = google_resources(checked(START).plan())
    states, verdicts = create_all(terraform, start), {}
    for urn, state in states.items():
        assert state.values["id"] == id_of(Resource(urn, inputs=start[urn][1]))
    for edit in EDITS:
        for urn, (token, new) in google_resources(checked(edited(START, edit)).plan()).items():
            if urn in states and (paths := list(changed_paths(start[urn][1], new))):
                kind, config = config_of(terraform, token, new)
                planned = terraform.plan(kind, states[urn], config, ["nodeConfig"] if token == types.CLUSTER else [])
                verdicts[str(edit), urn] = bool(planned.replaces), any(replaces(token, path) for path in paths)
    assert [key for key, (real, expected) in verdicts.items() if real != expected] == []
    assert {real for real, _ in verdicts.values()} == {True, False}


def test_a_pool_starts_with_no_more_than_its_maximum(terraform, google):
    pool = {"gpu": "t4", "minNodes": 4, "maxNodes": 4, "zones": [f"us-central1-{zone}" for zone in "abc"]}
    result = checked(edited(START, {"pools.a100": pool}))
    create_all(terraform, google_resources(result.plan()))
    (made,) = (each.body for id_, each in google.records.items() if id_.endswith("/nodePools/a100"))
    assert (made["initialNodeCount"], len(made["locations"])) == (1, 3)
    assert "uneven-start" in [each.rule for each in result.findings]


def unlike_the_sdk(schema, expected, where):
    """Yields the provider's fields to which the bridge gives another name or shape than pulumi-gcp does."""
    for name, field in schema.by_pulumi_name.items():
        is_list = typing.get_origin(expected.get(name)) in (list, collections.abc.Sequence)
        if name != "id" and (name not in expected or is_list != (field.is_list and not field.at_most_one)):
            yield f"{where}.{name}"
        elif field.fields:
            item = typing.get_args(expected[name])[0] if is_list else expected[name]
            yield from unlike_the_sdk(field.fields, sdk_types.output_type_types(item), f"{where}.{name}")


def test_the_bridge_names_each_field_as_pulumi_gcp_does(terraform):
    for token, kind in (RESOURCES | DATA_SOURCES).items():
        module, name = importlib.import_module(f"pulumi_gcp.{token[4:].partition('/')[0]}"), token.rpartition(":")[2]
        if token in RESOURCES:
            schema, expected = terraform.resources[kind], sdk_types.resource_types(getattr(module, name))
        else:
            schema, expected = (
                terraform.data_sources[kind],
                sdk_types.output_type_types(getattr(module, f"G{name[1:]}Result")),
            )
        assert list(unlike_the_sdk(schema, expected, kind)) == []
