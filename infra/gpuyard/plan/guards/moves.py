"""Finds the edits that put a stack on another cluster. No update can apply one: the old cluster must go first."""

import json
from collections.abc import Iterator
from dataclasses import dataclass

from gpuyard.base.keys import as_yaml
from gpuyard.platforms.gke.catalog.fields import RESOURCES
from gpuyard.stack.model.accounts import node_email
from gpuyard.stack.model.assets import last_step, plain
from gpuyard.stack.model.cluster_facts import ClusterAddress
from gpuyard.stack.model.google_types import CLUSTER, FILESTORE, LUSTRE, NETWORK, REPOSITORY
from gpuyard.stack.model.plan import ClusterPlan, Draft
from gpuyard.stack.model.state import Resource, StackState
from gpuyard.stack.resolve.google_patch import fixed_changes, patch_of, value_at

_PROVIDER = "pulumi:providers:kubernetes"
_CLUSTER_COMPONENT, _TARGET_COMPONENT = "gpuyard:index:GkeCluster", "gpuyard:index:KubeTarget"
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


@dataclass(frozen=True)
class Move:
    key: str
    before: str
    after: str

    def __str__(self) -> str:
        return f"{self.key} was {self.before}, and is now {self.after}"


def moves(plan: Draft, state: StackState) -> list[Move]:
    """Returns the keys that name another cluster than the state has. `state` is the plan's own part of a state."""
    wanted = _in_plan(plan)
    for known in _deployed(state):
        # A value that is encrypted in the state is empty here, and so is one that the other kind of cluster lacks.
        found = [Move(key, was, wanted[key]) for key, was in known.items() if was and wanted.get(key, was) != was]
        decisive = [each for each in found if each.key == "gcp:project"]  # every derived name follows from it
        if found:
            return decisive or found
    return list(_patch_moves(plan.cluster, state))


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


def deployed(state: StackState, key: str) -> str | None:
    """Returns the value that a stack was deployed with, such as that of `gcp:project`."""
    return next(filter(None, (each.get(key) for each in _deployed(state))), None)


def own_network(cluster: ClusterPlan) -> str:
    """Returns the name of the network that a GKE cluster is on. It is empty where only Google knows it."""
    if cluster.spec.network:
        return last_step(cluster.spec.network.name)
    return "" if cluster.found else cluster.names.prefix


def found_address(state: StackState) -> ClusterAddress | None:
    """Returns the GKE cluster that a stack was deployed on with `existing`."""
    providers = (each for each in state.resources if each.types[-2:] == [_TARGET_COMPONENT, _PROVIDER])
    return next(filter(None, map(ClusterAddress.in_state, providers)), None)


def _deployed(state: StackState) -> Iterator[dict[str, str]]:
    """Yields what the state says of the cluster. An update that failed early may have left only part of it."""
    used = {each.provider for each in state.resources}
    if found := found_address(state):
        place = {"gcp:project": found.project, "cluster.name": found.name, "cluster.location": found.location}
        yield {"cluster.existing": "true", **place}
    for each in state.resources:
        if _is_the_cluster(each):
            yield _on_gke(each)
        # With nothing on it yet, a context that was misspelt can simply be corrected.
        elif each.types[-2:] == [_TARGET_COMPONENT, _PROVIDER] and each.inputs.get("context") and each.urn in used:
            yield {"cluster.kind": "existing", "cluster.context": plain(each.inputs["context"])}
        elif each.types[-2:] == [_OPERATOR_COMPONENT, _RELEASE] and each.inputs.get("name") == "kuberay":
            yield {_KUBERAY: "helm"}
    for each in state.resources:
        if each.token in _MADE_FIRST and each.is_built_in:
            yield {"gcp:project": plain(each.inputs.get("project"))}


def _on_gke(cluster: Resource) -> dict[str, str]:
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


def _in_plan(plan: Draft) -> dict[str, str]:
    cluster, given = plan.cluster, plan.cluster.spec.network
    if not cluster.on_gke:
        context = cluster.access(plan.config.project.root)[1] or _UNSET
        return {"cluster.kind": "existing", "cluster.existing": "false", "cluster.context": context}
    kuberay = plan.operators.get("kuberay")
    install = "addon" if "ray" in cluster.features else kuberay.install if kuberay else None
    place = {
        **({_KUBERAY: install} if install in ("addon", "helm") else {}),
        "gcp:project": cluster.project,
        "cluster.kind": cluster.kind,
        "cluster.existing": str(cluster.found).lower(),
        "cluster.name": cluster.name,
        "cluster.location": cluster.location,
    }
    if cluster.found:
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
