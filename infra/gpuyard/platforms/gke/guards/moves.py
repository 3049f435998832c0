"""Finds the edits that put a stack on another GKE cluster. No update can apply one: the old one must go first."""

import json
from collections.abc import Iterable, Iterator

from gpuyard.base.keys import as_yaml
from gpuyard.platforms.gke.patch import RESOURCES, fixed_changes, patch_of, value_at
from gpuyard.stack.model.accounts import node_email
from gpuyard.stack.model.assets import cluster_providers, last_step, own_network, plain
from gpuyard.stack.model.cluster_facts import ClusterAddress
from gpuyard.stack.model.google_types import CLUSTER, FILESTORE, LUSTRE, NETWORK, REPOSITORY
from gpuyard.stack.model.notices import Move, Place, moves_between
from gpuyard.stack.model.plan import ClusterPlan, Draft
from gpuyard.stack.model.state import Resource, StackState

_CLUSTER_COMPONENT = "gpuyard:index:GkeCluster"
_MADE_FIRST = (NETWORK, REPOSITORY, FILESTORE, LUSTRE)
"""What may exist before the cluster does, and would be replaced in another project."""
_OPERATOR_COMPONENT, _RELEASE = "gpuyard:index:Operator", "kubernetes:helm.sh/v3:Release"
_KUBERAY = "operators.kuberay.install"
"""GKE's add-on and the Helm chart own the same definitions, and removing either takes every Ray object with it."""
_UNSET = "unset"
_OWN_VALUES = {"datapathProvider": "ADVANCED_DATAPATH"}
"""What gpuyard sends for a fixed field that a patch may set too."""
_FIRST_POOL = ("nodeConfig.", "initialNodeCount")
"""These describe the pool that is removed at once, so an update ignores them."""
_AUTOPILOT_NODES = "clusterAutoscaling.autoProvisioningDefaults"


def moves(plan: Draft, state: StackState, places: Iterable[Place]) -> list[Move]:
    found = moves_between(_in_plan(plan), places)
    decisive = [each for each in found if each.key == "gcp:project"]  # every derived name follows from it
    return decisive or found or list(_patch_moves(plan.cluster, state))


def _patch_moves(cluster: ClusterPlan, state: StackState) -> Iterator[Move]:
    """Yields the fields that `cluster.patch` sets, or no longer sets, and that only a new cluster can take."""
    made = next(filter(_is_the_cluster, state.resources), None)
    record = next((each.outputs.get("patch") for each in state.resources if made and each.urn == made.parent), None)
    if not made or not cluster.owned or not (record or cluster.spec.patch):
        return
    patch = patch_of("cluster", cluster.spec.patch)
    changes = list(fixed_changes("cluster", patch, made.inputs, made.outputs))
    for path, field, old in RESOURCES["cluster"].leaves(json.loads(plain(record) or "{}")):
        dropped = value_at(patch, path) is None and old and old != _OWN_VALUES.get(path)
        if dropped and field.change in ("replaces", "once") and value_at(made.inputs, path) == old:
            changes.append((path, old, None))
    for path, old, new in changes:
        if not path.startswith(_FIRST_POOL):
            yield Move(f"cluster.patch.{path}", *(_UNSET if each is None else as_yaml(each) for each in (old, new)))


def _is_the_cluster(resource: Resource) -> bool:
    return resource.types[-2:] == [_CLUSTER_COMPONENT, CLUSTER] and resource.name == "cluster"


def borrowed_address(state: StackState) -> ClusterAddress | None:
    """Returns the GKE cluster that a stack was deployed on with `existing`."""
    return next(filter(None, map(ClusterAddress.in_state, cluster_providers(state))), None)


def deployed(state: StackState) -> Iterator[Place]:
    if found := borrowed_address(state):
        place = {"gcp:project": found.project, "cluster.name": found.name, "cluster.location": found.location}
        yield {"cluster.existing": "true", **place}
    for each in state.resources:
        if _is_the_cluster(each):
            yield _as_made(each)
        elif each.types[-2:] == [_OPERATOR_COMPONENT, _RELEASE] and each.inputs.get("name") == "kuberay":
            yield {_KUBERAY: "helm"}
    for each in state.resources:
        if each.token in _MADE_FIRST and each.is_built_in:
            yield {"gcp:project": plain(each.inputs.get("project"))}


def _as_made(cluster: Resource) -> Place:
    given = cluster.inputs
    ranges = given.get("ipAllocationPolicy") or {}
    # The add-on stays on after the last Ray workload has gone, and then only the outputs show it.
    addons = (side.get("addonsConfig") or {} for side in (given, cluster.outputs))
    has_addon = any(each.get("enabled") for side in addons for each in side.get("rayOperatorConfigs") or ())
    nodes = value_at(given, _AUTOPILOT_NODES) if given.get("enableAutopilot") else None
    return {
        "cluster.kmsKey": plain(nodes.get("bootDiskKmsKey", _UNSET)) if nodes else "",
        "cluster.nodeAccount": plain(nodes.get("serviceAccount")) if nodes else "",
        _KUBERAY: "addon" if has_addon else "",
        "cluster.existing": "false",
        "gcp:project": plain(given.get("project")),
        "cluster.kind": "autopilot" if given.get("enableAutopilot") else "standard",
        "cluster.name": plain(given.get("name")),
        "cluster.location": plain(given.get("location")),
        "cluster.network.name": last_step(given.get("network")),
        "cluster.network.subnet": last_step(given.get("subnetwork")),
        "cluster.network.podRange": plain(ranges.get("clusterSecondaryRangeName", _UNSET)),
        "cluster.network.serviceRange": plain(ranges.get("servicesSecondaryRangeName", _UNSET)),
    }


def _in_plan(plan: Draft) -> Place:
    cluster, given = plan.cluster, plan.cluster.spec.network
    kuberay = plan.operators.get("kuberay")
    install = "addon" if "ray" in cluster.features else kuberay.install if kuberay else None
    place = {
        **({_KUBERAY: install} if install in ("addon", "helm") else {}),
        "gcp:project": cluster.project,
        "cluster.kind": cluster.kind,
        "cluster.existing": str(cluster.borrowed).lower(),
        "cluster.name": cluster.name,
        "cluster.location": cluster.location,
    }
    if cluster.borrowed:
        return place
    if cluster.kind == "autopilot":  # its nodes keep the key and the account that it was made with
        patched = value_at(patch_of("cluster", cluster.spec.patch), _AUTOPILOT_NODES) or {}
        place["cluster.kmsKey"] = patched.get("bootDiskKmsKey") or cluster.spec.kms_key or _UNSET
        place["cluster.nodeAccount"] = patched.get("serviceAccount") or node_email(cluster)
    return place | {
        "cluster.network.name": own_network(cluster),
        "cluster.network.subnet": last_step(given.subnet) if given else cluster.names.prefix,
        "cluster.network.podRange": (given.pod_range or _UNSET) if given else "pods",
        "cluster.network.serviceRange": (given.service_range or _UNSET) if given else "services",
    }
