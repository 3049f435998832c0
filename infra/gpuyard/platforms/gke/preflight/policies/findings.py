"""A plan against its organisation's policies."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from gpuyard.base.findings import Finding
from gpuyard.base.keys import KeyPath
from gpuyard.base.text import listing
from gpuyard.platforms.gke.client.rest import GoogleRest
from gpuyard.platforms.gke.preflight.policies import accounts, network, nodes, places, storage
from gpuyard.platforms.gke.preflight.policies.custom import custom_findings
from gpuyard.platforms.gke.preflight.policies.demand import Demand, allowed_values, forbids
from gpuyard.platforms.gke.preflight.policies.reader import Organisation
from gpuyard.platforms.gke.rules.live import POLICY
from gpuyard.stack.model.plan import Draft

_FORBIDS, _MAY, _WILL = "forbids", "may forbid", "has a dry run of a policy that would forbid"
_SHOWN = 6


@dataclass(frozen=True)
class _Breach:
    demand: Demand
    verb: str
    allowed: list[str]


def policy_findings(plan: Draft, google: GoogleRest, deployed: bool = False) -> Iterator[Finding]:
    """Yields at most one error and one warning for a key.

    A `deployed` stack gets only warnings, since a policy does not touch what was made before it.
    """
    organisation = Organisation(google)
    by_key: dict[tuple[KeyPath, bool], list[_Breach]] = defaultdict(list)
    for breach in _breaches(plan, organisation):
        by_key[breach.demand.path, breach.verb == _FORBIDS and not deployed].append(breach)
    for (path, is_error), breaches in by_key.items():
        message = _message(breaches)
        if deployed and any(each.verb == _FORBIDS for each in breaches):
            message += ". What the stack has made stays, but a new or replaced resource will be refused"
        fix = "; ".join(dict.fromkeys(each.demand.fix for each in breaches if each.demand.fix))
        edit = {key: value for each in breaches for key, value in each.demand.edit.items()}
        yield (POLICY.error if is_error else POLICY.warning)(path, message, fix, edit)
    yield from custom_findings(plan, organisation)
    yield from organisation.warnings


def _breaches(plan: Draft, organisation: Organisation) -> Iterator[_Breach]:
    demands = [*places.demands(plan), *nodes.demands(plan)]
    demands += [each for topic in (accounts, network, storage) for each in topic.demands(plan, organisation)]
    region_verb = ""
    for demand in demands:
        policy = organisation.policy(demand.constraint, demand.project)
        for key in ("spec", "dryRunSpec"):
            if (answer := forbids(policy.get(key, {}), demand)) is False:
                continue
            verb = _WILL if key == "dryRunSpec" else _FORBIDS if answer and demand.sure else _MAY
            if demand.path == ("cluster", "location"):
                region_verb = verb
            elif demand.constraint == places.LOCATIONS and verb == region_verb:
                break  # the same again, for a zone of that region
            yield _Breach(demand, verb, allowed_values(policy[key]))
            break


def _message(breaches: list[_Breach]) -> str:
    by_policy: dict[tuple[str, str], list[_Breach]] = defaultdict(list)
    for each in breaches:
        by_policy[each.verb, each.demand.constraint].append(each)
    parts = []
    for (verb, constraint), group in by_policy.items():
        allowed = group[0].allowed
        shown = [*allowed[:_SHOWN], *[f"{len(allowed) - _SHOWN} more"] * (len(allowed) > _SHOWN)]
        allows = f" allows {listing(shown, 'and')}" if allowed else ""
        things = listing(dict.fromkeys(each.demand.what for each in group), "and")
        parts.append(f"{verb} {things} ({constraint}{allows})")
    return f"the organisation {'; it '.join(parts)}"
