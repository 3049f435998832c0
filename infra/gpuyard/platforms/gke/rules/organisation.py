"""The keys that an organisation's policies call for: a key of its own, Secure Boot, and accounts that exist."""

from collections.abc import Iterator

from gpuyard.base.findings import Finding, Rule
from gpuyard.base.text import listing
from gpuyard.platforms.gke.grants import Grant, bucket_grants, foreign_pulls
from gpuyard.stack.model.accounts import has_own_nodes
from gpuyard.stack.model.google_paths import step_of
from gpuyard.stack.model.hardware import region_of
from gpuyard.stack.model.plan import Draft, WorkloadPlan
from gpuyard.stack.spec.entries import BAD_VALUE

KEY_LOCATION = Rule("key-location", "A Cloud KMS key must be in the region of all that it encrypts.")
UNENCRYPTED = Rule("not-under-key", "A basic Filestore share and a local SSD cannot be encrypted with `kmsKey`.")
SECURE_BOOT = Rule("secure-boot", "With Secure Boot, a node loads only a GPU driver that Google has signed.")
ROLE = Rule("role", "A workload's `roles` must be ones that the stack can grant and revoke, and not too wide.")
GRANT = Rule(
    "outside-grant",
    "You must grant access yourself to another project's images, and to an existing bucket for a `googleAccount`.",
)
PLACEMENT = Rule("placement-policy", "A pool whose reservation has a placement policy cannot set `compact: false`.")

_TOO_WIDE = ("roles/owner", "roles/editor", "roles/resourcemanager.projectIamAdmin", "roles/iam.securityAdmin")
"""The last two can grant themselves any other."""


def check(plan: Draft) -> Iterator[Finding]:
    if ("cluster",) in plan.spec.incomplete:
        return
    yield from _key(plan)
    yield from _pools(plan)
    for workload in plan.workloads.values():
        yield from _roles(plan, workload)
    if plan.cluster.project:
        yield from _outside_grants(plan)


def _key(plan: Draft) -> Iterator[Finding]:
    cluster = plan.cluster
    if not (key := cluster.spec.kms_key) or not cluster.region:
        return
    if (location := step_of(key, "locations")) != cluster.region:
        message = f"the key is in {location}, and Google encrypts in {cluster.region} only with a key of that region"
        fix = f"name a key from: gcloud kms keyrings list --location {cluster.region} --project PROJECT"
        yield KEY_LOCATION.error(("cluster", "kmsKey"), message, fix)
    for volume in (each for each in plan.volumes.values() if each.tier and not each.spec.existing):
        path = ("volumes", volume.key)
        if volume.tier.startswith("basic"):
            message = f"a {volume.tier} share cannot be encrypted with cluster.kmsKey"
            fix = f"or, to leave it under Google's own key, add {UNENCRYPTED.name} to checks.ignore"
            yield UNENCRYPTED.error((*path, "tier"), message, fix, {(*path, "tier"): "zonal"})
        elif region_of(volume.location) != cluster.region:
            message = f"{volume.location} is outside the region of cluster.kmsKey"
            yield KEY_LOCATION.error((*path, "zone"), message, edit={(*path, "zone"): None})


def _pools(plan: Draft) -> Iterator[Finding]:
    cluster = plan.cluster.spec
    for pool in plan.own_pools():
        spec = pool.spec
        if cluster.secure_boot and pool.gpus and spec.driver == "none":
            at, message = (*pool.path, "driver"), "with cluster.secureBoot, a driver that you build will not load"
            yield SECURE_BOOT.warning(at, message, "or install it with Google's own installer", {at: None})
        if cluster.kms_key and spec.local_ssds:
            at, message = (*pool.path, "localSsds"), "local SSDs stay under Google's own key, not cluster.kmsKey"
            fix = f"or, to accept that and keep the nodes, add {UNENCRYPTED.name} to checks.ignore"
            yield UNENCRYPTED.error(at, message, fix, {at: None})
        if spec.reservation and spec.reservation.placement_policy and spec.compact is False:
            at = (*pool.path, "compact")
            yield PLACEMENT.error(at, "the reservation's placementPolicy is a compact one", edit={at: None})


def _roles(plan: Draft, workload: WorkloadPlan) -> Iterator[Finding]:
    spec, project, at = workload.spec, plan.cluster.project, (*workload.path, "roles")
    if not spec.roles:
        return
    if account := spec.google_account:
        commands = "; ".join(Grant(account, role, f"projects/{project}", at).command for role in spec.roles)
        message = "the stack does not change the roles of an existing account, because others may rely on them"
        yield BAD_VALUE.error(at, message, f"and grant them once: {commands}", {at: None})
    elif foreign := [role for role in spec.roles if project and step_of(role, "projects") not in ("", project)]:
        message = f"a project's custom role can be granted only in that project: {listing(foreign, 'and')}"
        yield ROLE.error(at, message, f"define the role in {project}, or in the organisation")
    elif wide := [role for role in spec.roles if role in _TOO_WIDE]:
        message = f"with {listing(wide, 'and')}, whatever runs in these pods can change or delete the whole project"
        fix = f"and name the narrower roles that it needs, or add {ROLE.name} to checks.ignore"
        yield ROLE.error(at, message, fix, {at: [role for role in spec.roles if role not in wide] or None})


def _outside_grants(plan: Draft) -> Iterator[Finding]:
    once = f"then add {GRANT.name} to checks.ignore"
    for grant in {each.resource: each for each in reversed(list(foreign_pulls(plan)))}.values():
        nodes = f"The nodes, as {grant.account}," if has_own_nodes(plan.cluster) else "The nodes"
        message = f"this image is in another project. {nodes} can pull it only if it is public, or with a grant"
        made_here = has_own_nodes(plan.cluster) and not plan.cluster.spec.node_account
        when = "once pulumi up has made that account, " if made_here else ""
        yield GRANT.warning(grant.path, message, f"{when}run `{grant.command}`, {once}")
    for grant in bucket_grants(plan):
        message = f"the stack does not grant {grant.account} access to {grant.resource}, because it owns neither"
        yield GRANT.warning(grant.path, message, f"run `{grant.command}`, {once}")
