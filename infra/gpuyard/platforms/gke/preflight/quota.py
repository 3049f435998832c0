"""A plan against its project's quotas. Quota is a permission to ask: it does not promise a machine."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from gpuyard.base.errors import GpuyardError
from gpuyard.base.findings import Finding
from gpuyard.base.keys import KeyPath
from gpuyard.platforms.gke.client.rest import GoogleRest
from gpuyard.platforms.gke.preflight.limits import ACCOUNTS, LUSTRE, Quotas
from gpuyard.platforms.gke.preflight.needs import Need, host_needs_of, needs_of
from gpuyard.platforms.gke.rules.live import unread
from gpuyard.platforms.gke.rules.zones import QUOTA
from gpuyard.stack.model.plan import Draft

_USUAL_ACCOUNTS = 100


@dataclass(frozen=True)
class _Shortfall:
    metric: str
    message: str
    ask: float
    fatal: bool = False


def quota_findings(plan: Draft, google: GoogleRest) -> Iterator[Finding]:
    """Yields at most one error and one warning for a key, since only so many are shown. Each names all its quotas."""
    quotas = Quotas(google, plan.cluster.region)
    yield from _findings(plan, needs_of(plan, quotas), quotas)
    if (host := plan.cluster.host_project) and (needs := host_needs_of(plan)):
        try:
            yield from _findings(plan, needs, Quotas(google, plan.cluster.region, host))
        except GpuyardError as error:
            yield unread(f"the quotas of the host project {host}", error)


def _findings(plan: Draft, needs: dict[str, Need], quotas: Quotas) -> Iterator[Finding]:
    found: dict[tuple[KeyPath, bool], list[_Shortfall]] = defaultdict(list)
    blocked = _blocked_ways(needs, quotas)
    stuck = {pool.path for pool in plan.pools.values() if all((pool.path, way) in blocked for way in pool.capacities)}
    for metric, need in needs.items():
        if short := _shortfall(metric, need, quotas, quotas.region):
            pool = next((way[0] for way in need.ways if way[0] in stuck and metric in blocked[way]), None)
            found[pool or need.path, bool(pool) or (short.fatal and not need.optional)].append(short)
    yield from quotas.warnings
    page = f"https://console.cloud.google.com/iam-admin/quotas?project={quotas.project}"
    for (path, fatal), shorts in found.items():
        amounts = " and ".join(f"{each.ask:.0f}" + (f" of {each.metric}" if shorts[1:] else "") for each in shorts)
        report = QUOTA.error if fatal else QUOTA.warning
        yield report(path, "; ".join(each.message for each in shorts), f"ask for {amounts}: {page}")


def _blocked_ways(needs: dict[str, Need], quotas: Quotas) -> dict[tuple[KeyPath, str], set[str]]:
    """Returns the capacities on which a pool with a fallback cannot run, each with the quotas that are too small."""
    blocked: dict[tuple[KeyPath, str], set[str]] = {}
    for metric, need in needs.items():
        for way, amount in need.ways.items():
            if (quota := quotas.get(metric)) and quota.limit < amount:
                blocked.setdefault(way, set()).add(metric)
    return blocked


def _shortfall(metric: str, need: Need, quotas: Quotas, region: str) -> _Shortfall | None:
    if not (quota := quotas.get(metric)):
        often_zero = "NVIDIA" in metric or metric.startswith(LUSTRE) or need.shares
        if often_zero or (metric == ACCOUNTS and need.peak > _USUAL_ACCOUNTS):
            where = "" if metric == ACCOUNTS else f" in {region}"
            return _Shortfall(metric, f"Google did not tell the quota {metric}{where}, so check it yourself", need.peak)
        return None
    stated = f"the quota {metric}{f' in {region}' if quota.regional else ''} is {quota.limit:.0f}"
    if need.names and (holders := quotas.holders(metric)) is not None:
        others = len(holders - need.names)
        # What exists stays usable when a quota is lowered.
        if need.names <= holders or others + need.peak <= quota.limit:
            return None
        used = f", of which others use {others}" if others else ""
        return _Shortfall(metric, f"{stated}{used}, and the stack needs {need.peak}", others + need.peak, fatal=True)
    if need.shares and (shares := quotas.shares(metric)) is not None:
        others = sum(gib for name, gib in shares.items() if name not in need.shares)
        if all(shares.get(name, 0) >= gib for name, gib in need.shares.items()) or others + need.peak <= quota.limit:
            return None
        used = f", of which others use {others}" if others else ""
        return _Shortfall(metric, f"{stated}{used}, and the stack needs {need.peak}", others + need.peak, fatal=True)
    if quota.limit < need.least:
        message = f"{stated}, and the stack needs {need.least} to run"
        return _Shortfall(metric, message, need.peak + quota.usage, fatal=True)
    if quota.limit - quota.usage < need.peak:
        used = f", of which {quota.usage:.0f} is in use (perhaps by this stack)" if quota.usage else ""
        return _Shortfall(metric, f"{stated}{used}, and at peak the stack needs {need.peak}", need.peak + quota.usage)
    return None
