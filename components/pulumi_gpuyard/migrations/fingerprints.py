"""Works out the fingerprint of a workload that release 0.1.0 or 0.2.0 deployed, since those stored none.

Their objects have only a hash. So the stack is planned again as that release did, from today's config and then from
that of earlier updates, until a plan gives the deployed hash.
"""

import copy
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, cached_property, partial

import pulumi

from gpuyard.base.text import listing
from gpuyard.kinds import objects_of
from gpuyard.migrations.sent_files import released_code, released_context
from gpuyard.plan import check
from gpuyard.stack.model.plan import Draft, Plan, WorkloadPlan
from gpuyard.stack.model.restarts import Fingerprint
from gpuyard.stack.source.code import Code, Readers, read_code, read_context
from gpuyard.stack.spec.base import Secure
from gpuyard.stack.spec.config import PREFIX, StackConfig
from pulumi_gpuyard.base.deployed import Deployed, Note
from pulumi_gpuyard.base.lookups import lookups
from pulumi_gpuyard.migrations.sent_code import as_sent

_MOST_NAMED = 5


class EarlierPlans:
    """The plans from which a stack's workloads may have been deployed. Each is made only if the one before fails."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._drafts = cache(lambda config, readers: check(config, readers).draft)
        self._today = Readers(cache(read_code), cache(read_context))
        self._released = Readers(cache(released_code), cache(released_context))

    def note_for(self, key: str, deployed: Deployed) -> Note | None:
        """Returns the note that the release would have left, or None if the workload's own keys have been edited."""
        same_run = None
        for then, now in self._plans(key, deployed):
            if then.workloads[key].run == deployed.run:
                same_run = same_run or (then, now)
                if not deployed.stack_effects:  # release 0.1.0 had no such hash
                    break
                if deployed.has_stack_effects_of(objects_of(then.cluster, then.workloads[key])):
                    return _note(then.workloads[key], now.workloads[key], now.workloads[key].fingerprint, deployed)
        if not same_run:
            return None
        from pulumi_gpuyard.migrations.pods import fingerprint_of_pods  # loads the Kubernetes client

        then, now = same_run
        fingerprint = fingerprint_of_pods(objects_of(now.cluster, now.workloads[key]), deployed.objects)
        return _note(then.workloads[key], now.workloads[key], fingerprint, deployed)

    def _plans(self, key: str, deployed: Deployed) -> Iterator[tuple[Draft, Draft]]:
        """Yields pairs of plans for one config: with the files that were sent, and with those that are sent now."""
        yield self._plan, self._plan
        for config in self._configs():
            then, now = (self._drafts(config, readers) for readers in (self._released, self._today))
            if not then or not now or key not in now.workloads:
                continue
            yield then, now
            old, new = then.workloads[key].code, now.workloads[key].code
            code_map = deployed.like("ConfigMap", f"{now.workloads[key].name}-code")
            if old and new and code_map and (sent := as_sent(code_map, old, new)) and sent.digest != old.digest:
                yield self._drafts(config, replace(self._released, code=partial(_always, sent))) or then, now

    def _configs(self) -> Iterator[StackConfig]:
        yield self._plan.config
        yield from () if self._plan.config.scope else self._history  # a typed component's keys are in no config

    @cached_property
    def _history(self) -> list[StackConfig]:
        configs = []
        for values in lookups().earlier_configs():
            config = copy.copy(self._plan.config)
            ours = {key: value for key, value in values.items() if key.startswith(PREFIX) or key == "gcp:project"}
            config.sections = {key.removeprefix(PREFIX): value for key, value in ours.items()}
            # The history does not name the secrets, and no hash has more of them than what a workload names itself.
            config.sections["secrets"] = {name: Secure() for name in self._plan.spec.declared("secrets")}
            configs.append(config)
        return configs


def _always(code: Code, *_: object) -> Code:
    return code


def _note(then: WorkloadPlan, now: WorkloadPlan, fingerprint: Fingerprint, deployed: Deployed) -> Note:
    """Returns the note, and tells the user if other files would be sent today."""
    archive = None
    if then.code and now.code and then.code.digest != now.code.digest:
        archive = then.code.digest if then.code.large else None
        _say_files_differ(now, f"the files that are sent differ ({_difference(then.code, now.code)})")
    elif then.spec.image != now.spec.image:
        _say_files_differ(now, "the files that its image is built from differ")
    return Note(deployed.run, deployed.stack_effects, fingerprint, archive)


def _say_files_differ(workload: WorkloadPlan, what: str) -> None:
    again = "change its runId" if workload.ends else "edit any of its keys"
    pulumi.log.warn(
        f"{workload.key}: with this version of gpuyard, {what}. It keeps the files that it has, and is not started "
        f"again for that. To start it with the new ones, {again}. If a credential was sent, replace that credential."
    )


def _difference(then: Code, now: Code) -> str:
    parts = []
    for words, one, other in (("no longer", then, now), ("now also", now, then)):
        if names := sorted(one.sizes.keys() - other.sizes.keys()):
            rest = [f"{len(names) - _MOST_NAMED} more"] if len(names) > _MOST_NAMED else []
            parts.append(f"{words} {listing([*names[:_MOST_NAMED], *rest], 'and')}")
    return "; ".join(parts) or "a link is now sent as what it points to"
