"""What a stack asks of the policies on service accounts and on who may be granted a role."""

import re
from collections.abc import Iterator

from gpuyard.base.keys import KeyPath, dotted
from gpuyard.platforms.gke.preflight.policies.demand import Demand
from gpuyard.platforms.gke.preflight.policies.reader import Organisation
from gpuyard.stack.model.accounts import has_own_nodes
from gpuyard.stack.model.plan import Draft

_NODES = ("cluster", "nodeAccount")
_DOMAINS = "iam.allowedPolicyMemberDomains"


def demands(plan: Draft, organisation: Organisation) -> Iterator[Demand]:
    cluster = plan.cluster
    accounts: dict[KeyPath, str | None] = {_NODES: cluster.spec.node_account} if has_own_nodes(cluster) else {}
    for workload in plan.workloads.values():
        key = "copyAs" if workload.path[0] == "volumes" else "googleAccount"
        accounts[*workload.path, key] = workload.spec.google_account
    for at, account in accounts.items():
        if not account:
            fix = f"set {dotted(at)} to an account that exists"
            for name in ("iam.disableServiceAccountCreation", "iam.managed.disableServiceAccountCreation"):
                yield Demand(name, at, "creating a service account", fix)
        elif (home := _project_of(account)) not in (None, cluster.project):
            yield from _from_elsewhere(plan, organisation, at, account, str(home))
    # Any list is taken to have the organisation itself, so this finds only a policy that allows nobody.
    fix = "ask an administrator to allow the organisation's own accounts"
    yield Demand(_DOMAINS, ("gcp:project",), "granting a role to any account", fix, covers=lambda _: True)


def _from_elsewhere(plan: Draft, organisation: Organisation, at: KeyPath, account: str, home: str) -> Iterator[Demand]:
    project = plan.cluster.project
    fix = f"name an account of {project}"
    if at == _NODES:
        what = f"running nodes as an account of another project, {home}"
        yield Demand("iam.disableCrossProjectServiceAccountUsage", at, what, fix, project=home)
    if not organisation.of(home) or organisation.of(home) != organisation.of(project):
        what = f"granting a role to {account}, which is not known to be in this organisation"
        yield Demand(_DOMAINS, at, what, fix, covers=lambda _: None, sure=False)
        yield Demand("iam.managed.allowedPolicyMembers", at, what, fix, sure=False)


def _project_of(account: str) -> str | None:
    """Returns the project that an address names. One of `example.com:ml` ends in `ml.example.com`."""
    found = re.fullmatch(r".+@([^.]+)(?:\.(.+))?\.iam\.gserviceaccount\.com", account)
    return ":".join(filter(None, (found[2], found[1]))) if found else None
