"""Applies a user's overrides to a template, and holds the result to the stack's rules and budget."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gpuyard.base.errors import GpuyardError
from gpuyard.base.findings import Finding, StackRefused
from gpuyard.base.text import listing
from gpuyard.kinds import KINDS
from gpuyard.plan.budget import BUDGET
from gpuyard.plan.cost import estimate, workload_per_hour
from gpuyard.plan.publishing import checked_from
from gpuyard.platforms.gke.rules.sizes import MAX_NODES
from gpuyard.runs.deployed_stack import DeployedStack
from gpuyard.runs.entry_overrides import require_named_entries, with_entries
from gpuyard.runs.local_code import code_folder
from gpuyard.runs.overrides import Overrides
from gpuyard.runs.own_secrets import with_advice
from gpuyard.runs.own_servers import require_free_home
from gpuyard.runs.swept import require_sound_values
from gpuyard.stack.model.money import Money
from gpuyard.stack.model.names import RUN_ID_VARIABLE, RUN_VARIABLE
from gpuyard.stack.model.plan import Draft, WorkloadPlan
from gpuyard.stack.model.publication import Publication
from gpuyard.stack.resolve.provisions import in_words, used_by
from gpuyard.stack.rules.credentials import credential_paths
from gpuyard.stack.rules.scripts.missing_files import for_a_run
from gpuyard.stack.spec.config import CREDENTIAL
from gpuyard.stack.spec.workloads import EXPOSURE_KEYS, Run

DEFAULT_PARALLEL = 10
_LIKE_KEYS = ("nodes", "gpus", "pool", "image", "command", "cpu", "memory")
_REFUSED = "Nothing was submitted."


@dataclass(frozen=True)
class Proposal:
    """Runs that have passed every check, and have not been submitted yet."""

    published: Publication
    plan: Draft
    workload: WorkloadPlan
    overrides: Overrides
    parallel: int
    per_hour: Money
    """For one run."""
    at_most: Money | None
    """For all of them, if they have a `timeLimit`."""
    warnings: list[Finding]

    @property
    def share_per_hour(self) -> Money:
        """What one run is charged: its part of its nodes. `per_hour` counts them whole."""
        return workload_per_hour(self.plan, self.workload, shared=True)


def propose(stack: DeployedStack, key: str, team: str | None, overrides: Overrides, parallel: int | None) -> Proposal:
    """Raises GpuyardError unless the runs can start."""
    published = stack.template(key, team)
    plan, warnings = _checked(published, key, _keys(published, key, overrides), stack.root)
    workload = plan.workloads[key]
    if workload.code_store and (bucket := published.templates[key]["codeBucket"]):
        store = replace(workload.code_store, place=bucket)
        workload = workload.with_entries(lambda each: replace(each, code_store=store))
    require_named_entries(plan, workload, overrides)
    _require_prepared(published, plan, workload)
    _require_plain_values(plan, workload, overrides)
    require_sound_values(plan, workload, overrides.sweep)
    require_free_home(stack.records, workload, overrides.count)
    cost, room = estimate(plan), _room_for(workload)
    limit = min(parallel or (DEFAULT_PARALLEL if workload.queue else min(DEFAULT_PARALLEL, room)), overrides.count)
    at_most = cost.per_slow_run[key].times(overrides.count) if key in cost.per_run else None
    proposal = Proposal(
        published, stack.reachable(plan), workload, overrides, limit, cost.per_run_hour[key], at_most, warnings
    )
    _require_budget(proposal, min(limit, sum(map(_room_for, workload.entries))))
    return proposal


def _keys(published: Publication, key: str, overrides: Overrides) -> dict[str, Any]:
    """Returns the run's keys, with the folder of its code on this machine."""
    written = published.templates[key]["code"]
    template = published.sections["workloads"][key] | {"code": written, "after": None, "start": "manual"}
    template = {name: value for name, value in template.items() if name not in EXPOSURE_KEYS}
    keys = with_entries(template, overrides.applied_to(template), overrides)
    keys["args"] = keys.get("args") or None  # a workspace has no such key
    if isinstance(written, dict) and isinstance(keys["code"], str):
        keys["code"] = written | {"path": keys["code"]}
    holder, field = (keys["code"], "path") if isinstance(keys["code"], dict) else (keys, "code")
    if (path := holder.get(field)) and isinstance(path, str):
        given = overrides.keys.keys() & {"code", "code.path"}
        folder = Path(path).expanduser().absolute() if given else code_folder(path, published.project)
        if not folder.is_dir():
            raise GpuyardError(f"{path} is not a folder.", "Name the folder that has the code.")
        holder[field] = str(folder)
    return keys


def _checked(published: Publication, key: str, keys: dict[str, Any], root: Path) -> tuple[Draft, list[Finding]]:
    """Checks the run in its stack. What the stack is told without the run too is the administrator's business."""
    sections, kinds = published.sections, KINDS
    standing = {
        name: each
        for name, each in sections["workloads"].items()
        if name not in published.templates
        and not issubclass(kinds[_word(each["kind"])].model, Run)
        and _word(each.get("start")) != "manual"
    }

    def findings_with(run: dict[str, Any]) -> tuple[Draft | None, list[Finding]]:
        teams = {
            name: (each or {}) | {"workloads": list(run) if name == published.team else []}
            for name, each in sections.get("teams", {}).items()
        }
        checked = checked_from(published, root, workloads=standing | run, teams=teams)
        return checked.draft, [with_advice(for_a_run(each)) for each in checked.findings]

    plan, findings = findings_with({key: keys})
    if any(each.path[:2] != ("workloads", key) for each in findings):
        others = {(each.rule, each.path, each.message) for each in findings_with({})[1]}
        findings = [each for each in findings if (each.rule, each.path, each.message) not in others]
    if not published.takes_runs:  # these judge a template's endless runs, and this stack has no template
        peak = (BUDGET.name, ("budget", "maxPerHour"))
        findings = [each for each in findings if each.rule != MAX_NODES.name and (each.rule, each.path) != peak]
    if not plan or any(each.severity == "error" for each in findings):
        raise StackRefused(
            findings,
            f"{_REFUSED} Use --set to change a key of workloads.{key}. Change any other key in the stack file.",
        )
    return plan, findings


def _word(value: object) -> str:
    return str(value).strip().lower().replace("_", "-")


def _require_prepared(published: Publication, plan: Draft, workload: WorkloadPlan) -> None:
    lacking = in_words(each for each in used_by(plan, workload) if each not in published.provides)
    lacking += ["a new image, built from a folder"] * bool(plan.builds)
    named = json.dumps(published.sections)
    images = {pod.spec.reference for pod in workload.pods if json.dumps(pod.spec.reference) not in named}
    lacking += [f"a copy of {each} in the mirror" for each in sorted(images) if plan.cluster.pulled(each) != each]
    if lacking:
        raise GpuyardError(
            f"This run needs what {published.stack} has not prepared: {listing(lacking, 'and')}.",
            f"{_REFUSED} Put that in a template with `start: manual` in the stack file, and run pulumi up.",
        )


def _require_plain_values(plan: Draft, workload: WorkloadPlan, overrides: Overrides) -> None:
    """Checks the swept values after the first, which the rules have not seen."""
    for name, values in overrides.sweep.items():
        if name in _LIKE_KEYS:
            raise GpuyardError(
                f"--sweep sets a variable, and {name} is a key of the workload, which the runs of one sweep share.",
                f"Submit once for each value, with --set {name}=VALUE. For a variable, write {name.upper()}.",
            )
        if name in (RUN_VARIABLE, RUN_ID_VARIABLE, "PATH"):
            raise GpuyardError(f"{name} cannot be swept.", "Sweep another variable, and use that in the command.")
        found = any(any(credential_paths({name: value}, ("workloads", "env"))) for value in values)
        if found and CREDENTIAL.name not in plan.spec.ignored:
            raise GpuyardError(
                f"A value of {name} looks like a credential in plain text.", f"{_REFUSED} Pass it with --secret {name}."
            )


def _room_for(workload: WorkloadPlan) -> int:
    """Returns how many such runs its GPU pools hold at once."""
    pods = [pod for pod in workload.pods if pod.gpus]
    rooms = [
        pod.pool.max_nodes
        * pod.pool.slots
        // max(sum(each.gpus * each.replicas for each in pods if each.pool is pod.pool), 1)
        for pod in pods
    ]
    return max(min(rooms, default=1_000_000), 1)


def _require_budget(proposal: Proposal, at_once: int) -> None:
    budget, count = proposal.plan.spec.budget, proposal.overrides.count
    if not budget or BUDGET.name in proposal.plan.spec.ignored:
        return
    if budget.max_per_run and proposal.at_most and proposal.at_most.most > budget.max_per_run:
        fitting = int(budget.max_per_run * count / proposal.at_most.most)
        raise GpuyardError(
            f"{count} runs cost up to ${proposal.at_most.most:,.2f} in all, "
            f"and budget.maxPerRun is ${budget.max_per_run:,.2f}.",
            f"{_REFUSED} Sweep at most {fitting} runs, or shorten them with --set timeLimit=...",
        )
    if budget.max_per_hour and (hourly := proposal.per_hour.times(at_once)).most > budget.max_per_hour:
        raise GpuyardError(
            f"{at_once} runs at once cost {hourly.at_most()} an hour, "
            f"and budget.maxPerHour is ${budget.max_per_hour:,.2f}.",
            f"{_REFUSED} Pass --parallel {max(int(budget.max_per_hour / proposal.per_hour.most), 1)}.",
        )
