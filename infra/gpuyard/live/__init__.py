"""What only Google can tell: today's zones, and a project's quotas."""

from gpuyard.errors import GpuyardError
from gpuyard.live.google import GoogleApis
from gpuyard.live.quota import quota_findings
from gpuyard.live.zones import fetch_availability
from gpuyard.plan import Checked, reported
from gpuyard.plan.rules import zones


def check_live(checked: Checked) -> Checked:
    """The offline findings, with those about zones judged again on today's, and those about quota added."""
    plan = checked.draft
    if not plan or not plan.cluster.on_gke or any(each.path == ("gcp:project",) for each in checked.findings):
        return checked
    findings = checked.findings
    try:
        google = GoogleApis(plan.cluster.project)
        today = plan._replace(availability=fetch_availability(google))
        still = list(zones.check(today))
        stale = {rule.name for rule in (zones.LOCATION, zones.OFFERED, zones.DISPUTED)}
        # `pulumi up` goes by the catalog, so its refusal stands even if Google now offers the machine.
        outdated = {each.path for each in findings if each.rule in stale} - {each.path for each in still}
        findings = [
            each._replace(fix="Google offers it today: run gpuyard catalog refresh", edit={})
            if each.rule in stale and each.path in outdated
            else each
            for each in findings
            if each.rule != zones.DISPUTED.name
        ] + still
        if plan.cluster.region in today.availability.regions:
            findings += quota_findings(plan, google)
    except GpuyardError as error:
        cause, _, fix = str(error).partition("\n")
        findings = [*findings, zones.LIVE.error(("gcp:project",), cause, fix)]
    return Checked(plan, reported(plan, findings))
