"""What a GKE cluster needs, who can be in its teams, and the keys that cannot apply to one that is `existing`."""

import re
from collections.abc import Iterator

from gpuyard.base.findings import Finding, Rule
from gpuyard.platforms.keys import KIND, kind_is_known
from gpuyard.stack.model.plan import ClusterPlan, Draft, TeamPlan
from gpuyard.stack.spec.entries import BAD_VALUE, MISSING_KEY

_OF_THE_CLUSTER = {
    "network": "the pools and file systems go on the cluster's own network",
    "privateNodes": "the pools' nodes are private if the cluster's are",
    "releaseChannel": "the cluster keeps its own channel",
    "version": "the cluster keeps its own version",
    "maintenance": "the cluster keeps its own maintenance policy",
    "costAllocation": "the cluster keeps its own setting",
    "gpuMetrics": "the cluster keeps its own metrics",
    "patch": "it would change the cluster",
}
_OF_AUTOPILOT = {
    "nodeAccount": "Autopilot's nodes run as the cluster's own account",
    "secureBoot": "Autopilot makes the nodes",
}
PROJECT_ID = r"([-a-z0-9.]+:)?[a-z][-a-z0-9]{4,28}[a-z0-9]"
MEMBER = Rule("member", "On GKE a member is a Google address, and a group needs Google Groups for RBAC.")


def check(plan: Draft) -> Iterator[Finding]:
    cluster = plan.cluster
    if kind_is_known(plan):
        yield from _required(plan)
    if cluster.borrowed:
        yield from _borrowed(cluster)
    for team in plan.teams.values():
        yield from _members(cluster, team)


def _borrowed(cluster: ClusterPlan) -> Iterator[Finding]:
    if not cluster.spec.name:
        fix = "add the cluster's name, from: gcloud container clusters list"
        yield MISSING_KEY.error(("cluster", "name"), "`existing` needs the name of the cluster to use", fix)
    written = cluster.spec.written()
    for key, reason in (_OF_THE_CLUSTER | (_OF_AUTOPILOT if cluster.kind == "autopilot" else {})).items():
        if written.get(key) not in (None, {}):
            at = ("cluster", key)
            yield KIND.error(at, f"this key has no effect with `existing`: {reason}", edit={at: None})


def _required(plan: Draft) -> Iterator[Finding]:
    cluster = plan.cluster
    if not cluster.project:
        fix = f"pulumi config set -s {plan.config.stack} gcp:project YOUR_PROJECT_ID"
        yield MISSING_KEY.error(("gcp:project",), "GKE needs a Google project", fix)
    elif not re.fullmatch(PROJECT_ID, cluster.project):
        form = "6 to 30 lower-case letters, digits, hyphens"
        reason = "variables are not expanded" if "$" in cluster.project else form
        message = f"{cluster.project!r} is not a project id ({reason})"
        yield BAD_VALUE.error(("gcp:project",), message, "use the id, not the name or number: gcloud projects list")
    if not cluster.spec.location:
        yield MISSING_KEY.error(("cluster", "location"), "GKE needs a region or zone", "add one; see gpuyard gpus")


def _members(cluster: ClusterPlan, team: TeamPlan) -> Iterator[Finding]:
    path = ("teams", team.key)
    for member in team.spec.members:
        if "@" not in member:
            yield MEMBER.error((*path, "members"), f"{member} is not a Google address", "write the full email address")
        elif member.startswith("group:") and cluster.owned and "authenticatorGroupsConfig" not in cluster.spec.patch:
            group = f"gke-security-groups@{member.rpartition('@')[2]}"
            at = ("cluster", "patch", "authenticatorGroupsConfig")
            message = f"GKE does not know who is in {member} until Google Groups for RBAC is on"
            yield MEMBER.warning(
                (*path, "members"), message, f"and put that group in {group}", {at: {"securityGroup": group}}
            )
