"""What only Google can tell: policies, quotas, versions, today's zones, and what an existing cluster lacks."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from gpuyard.base.errors import GpuyardError
from gpuyard.base.findings import Finding
from gpuyard.clients.gke import read_cluster
from gpuyard.clients.google_login import GoogleLogin
from gpuyard.clients.google_rest import GoogleError, GoogleRest
from gpuyard.model.cluster_facts import ClusterAddress, ClusterFacts
from gpuyard.model.google_sign_in import sign_in_of
from gpuyard.model.plan import Draft
from gpuyard.plan import Checked
from gpuyard.plan.checking import reported
from gpuyard.preflight.found_cluster import lack_findings, on_its_network
from gpuyard.preflight.policies.findings import policy_findings
from gpuyard.preflight.quota import quota_findings
from gpuyard.preflight.unread import unread
from gpuyard.preflight.versions import version_findings
from gpuyard.preflight.zones import fetch_availability
from gpuyard.rules import zones


def check_live(checked: Checked) -> Checked:
    """Returns the offline findings, with those about zones judged again on today's, and all the others added.

    Without a login, a network or the project, that is an error. Any one thing that Google will not tell is a warning.
    """
    plan = checked.draft
    if not plan or not plan.cluster.on_gke or any(each.path == ("gcp:project",) for each in checked.findings):
        return checked
    findings, today = list(checked.findings), plan
    try:
        google = GoogleRest(GoogleLogin(sign_in_of(plan.config)), plan.cluster.project)
        try:
            today = replace(plan, availability=fetch_availability(google))
            findings = _judged_again(findings, list(zones.check(today)))
        except GoogleError as error:
            if error.status != 403:
                raise
            findings.append(unread("today's zones", error))
    except GpuyardError as error:
        return Checked(plan, reported(plan, [*findings, zones.LIVE.error(("gcp:project",), error.cause, error.fix)]))
    if plan.cluster.region in today.availability.regions:
        findings += _of_the_project(plan, google)
    return Checked(plan, reported(plan, findings))


def _of_the_project(plan: Draft, google: GoogleRest) -> list[Finding]:
    findings: list[Finding] = []

    @contextmanager
    def reading(what: str) -> Iterator[None]:
        try:
            yield
        except GpuyardError as error:
            findings.append(unread(what, error))

    cluster = plan.cluster
    facts = ClusterFacts(ClusterAddress.of(cluster))
    if cluster.owned:
        with reading("GKE's versions"):
            facts = replace(facts, body=google.find("container", cluster.path) or {})
            findings += version_findings(plan, facts, google)
    elif cluster.spec.name:
        with reading(f"the cluster {cluster.name}"):
            facts = read_cluster(google, facts.address)
            findings += lack_findings(plan, facts)
            plan = on_its_network(plan, facts)
    findings += policy_findings(plan, google, deployed=cluster.owned and bool(facts.body))
    with reading("the quotas"):
        findings += quota_findings(plan, google)
    return findings


def _judged_again(offline: list[Finding], today: list[Finding]) -> list[Finding]:
    """Replaces the catalog's findings about zones by today's.

    `pulumi up` goes by the catalog, so its refusal stands even if Google now offers the machine.
    """
    still, findings = {each.path for each in today}, []
    for finding in offline:
        if finding.rule in (zones.LOCATION.name, zones.OFFERED.name) and finding.path not in still:
            findings.append(replace(finding, fix="Google offers it today: run gpuyard catalog refresh", edit={}))
        elif finding.rule != zones.DISPUTED.name:
            findings.append(finding)
    return findings + today
