"""Holds every entry of a job's `pool` to the rules, which know only workloads with one pool.

The rules run once for each place in the lists, on a plan that has those entries put in. What they say of one entry is
then pointed at that entry.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from gpuyard.base.findings import Finding
from gpuyard.base.keys import KeyPath
from gpuyard.stack.model.plan import Draft, WorkloadPlan

Judge = Callable[[Draft], Iterable[Finding]]


def judge_entries(plan: Draft, judge: Judge, sections: Mapping[str, Any]) -> list[Finding]:
    """Returns what `judge` finds in a plan and in each entry. `sections` has the workloads as they were written."""
    whole = list(judge(plan))
    jobs = {each.path: each for each in plan.workloads.values() if each.entry is not None}
    by_job: dict[KeyPath, dict[int, list[Finding]]] = defaultdict(lambda: defaultdict(list))
    elsewhere: list[Finding] = []
    for index in range(max((len(each.entries) for each in jobs.values()), default=0)):
        alone = {each.key: replace((each.entries[index:] or [each])[0], alternatives=()) for each in jobs.values()}
        for finding in judge(replace(plan, workloads=plan.workloads | alone)):
            if not (job := jobs.get(finding.path[:2])):
                elsewhere.append(finding)
            elif index < len(job.entries):
                by_job[job.path][index].append(finding)
    # About a job's own keys an entry says it best, and about the rest of the stack all entries together do.
    of_entries = {(each.rule, each.path) for found in by_job.values() for some in found.values() for each in some}
    of_whole = {(each.rule, each.path) for each in whole}
    return [
        *(each for each in whole if (each.rule, each.path) not in of_entries),
        *(each for each in elsewhere if (each.rule, each.path) not in of_whole),
        *(each for path, found in by_job.items() for each in _of_job(plan, jobs[path], found, sections)),
    ]


def _of_job(
    plan: Draft, job: WorkloadPlan, found: Mapping[int, list[Finding]], sections: Mapping[str, Any]
) -> Iterator[Finding]:
    for index, findings in found.items():
        entry = _Entry(plan, job, index, is_name=isinstance(sections["workloads"][job.key]["pool"][index], str))
        for finding in findings:
            is_shared = all(finding in found.get(other, ()) for other in range(len(job.entries)))
            yield entry.pointed(finding, is_shared)


class _Entry:
    """One entry as it is written. With `is_name`, that is only the name of its pool."""

    def __init__(self, plan: Draft, job: WorkloadPlan, index: int, is_name: bool) -> None:
        self._job, self._at, self._is_name = job.path, (*job.path, "pool", index), is_name
        self._keys = plan.spec.workloads[job.key].pool_entries[index].written()

    def pointed(self, finding: Finding, is_shared: bool) -> Finding:
        """Returns a finding with the entry's keys in place of the job's. `is_shared` says that every entry has it."""
        if is_shared and finding.edit.get((*self._job, "pool"), "") is None:
            return finding
        at = self._place(finding.path, adds=not is_shared and finding.path[2:3] != ("env",))
        if is_shared and at == finding.path:
            return finding
        edit = {self._place(key, adds=value is not None): value for key, value in finding.edit.items()}
        if at != finding.path and at[4:5] == ("env",) and (*self._job, "setup") in edit:  # all entries share `setup`
            finding = replace(finding, edit={}, fix="write the whole value, or export the variable in setup")
        elif (*self._job, "pool") not in finding.edit or finding.edit[*self._job, "pool"] is not None:
            finding = finding.with_edit(self._spelled_out(edit))
        if at != finding.path:
            return replace(finding, path=at)
        which = f"pool[{self._at[-1]}]"
        return replace(finding, message=f"on {self._keys['pool']} ({which}), {finding.message}", case=which)

    def _place(self, path: KeyPath, adds: bool) -> KeyPath:
        """Returns where one of the job's keys is written for this entry. With `adds`, it need not be there yet."""
        below = path[2:] if path[:2] == self._job else ()
        match below:
            case ("pool",):
                return self._at if self._is_name else (*self._at, "pool")
            case ("nodes" | "gpus" as key,) if adds or key in self._keys:
                return (*self._at, key)
            case ("env", name) if adds or name in self._keys.get("env", {}):
                return (*self._at, "env", name)
        return path

    def _spelled_out(self, edit: dict[KeyPath, Any]) -> dict[KeyPath, Any]:
        """Returns an edit that turns a name into a mapping, if it gives the entry keys."""
        added = {path[4:]: value for path, value in edit.items() if path[:4] == self._at and path[4:]}
        if not added or not self._is_name:
            return edit
        keys = {"pool": edit.get(self._at, self._keys["pool"])}
        keys |= {str(path[0]): value for path, value in added.items() if not path[1:]}
        if env := {path[1]: value for path, value in added.items() if path[1:]}:
            keys["env"] = env
        return {path: value for path, value in edit.items() if path[:4] != self._at} | {self._at: keys}
