"""Does what an organisation's administrator would have done before a stack's first update."""

from gpuyard.platforms.gke.agents import PROJECT_NUMBER
from gpuyard.platforms.gke.grants import outside_grants
from gpuyard.platforms.gke.rules.organisation import UNENCRYPTED
from gpuyard.sandbox.google import organisation
from gpuyard.sandbox.google.cloud import Google
from gpuyard.sandbox.google.store import Record, step_of
from gpuyard.stack.model.plan import Draft

_KEY = "gcp:kms/cryptoKey:CryptoKey"


def prepare(google: Google, plan: Draft) -> None:
    """Creates the key and the accounts that a stack names, and makes the grants that `gpuyard show` lists."""
    cluster = plan.cluster
    if key := cluster.spec.kms_key:
        google.records.setdefault(key, Record(_KEY, {"name": key}))
        google.projects.enabled[step_of(key, "projects")].add("cloudkms.googleapis.com")
    given = [cluster.spec.node_account, *(each.spec.google_account for each in plan.workloads.values())]
    for account in filter(None, given):
        google.iam.add_account(account)
    number = google.store.project_number(cluster.project)
    for grant in outside_grants(plan):
        member = f"serviceAccount:{grant.account.replace(PROJECT_NUMBER, number)}"
        google.iam.grant(grant.resource.removeprefix("gs://"), grant.role, member)


def enforce(google: Google, plans: list[Draft]) -> None:
    """Gives each project the policies that all of its stacks are written for."""
    for project in {plan.cluster.project for plan in plans}:
        of_project = [set(_policies(plan)) for plan in plans if plan.cluster.project == project]
        google.organisation.policies[project] = set.intersection(*of_project)


def _policies(plan: Draft) -> list[str]:
    cluster = plan.cluster.spec
    no_accounts = cluster.node_account and all(each.spec.google_account for each in plan.workloads.values())
    met = {
        organisation.SHIELDED: cluster.secure_boot,
        organisation.OWN_KEYS: cluster.kms_key and UNENCRYPTED.name not in plan.spec.ignored,
        organisation.NO_ACCOUNTS: no_accounts,
        organisation.NO_ADDRESSES: plan.cluster.host_project and cluster.private_nodes,
    }
    return [constraint for constraint, is_met in met.items() if is_met]
