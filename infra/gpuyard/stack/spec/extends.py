"""Gives each workload the keys of the one that it `extends`, before any is read into its model."""

import graphlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from gpuyard.base.findings import Finding, Rule
from gpuyard.base.keys import KeyPath, dotted, walk
from gpuyard.base.text import fold, nearest
from gpuyard.stack.spec.workloads import Workload

EXTENDS = Rule("extends", "`extends` must name another workload, and must not form a cycle.", fatal=True)

_NOT_INHERITED = ("enabled",)


class Extended:
    """A stack's sections with every `extends` carried out. A workload whose `extends` is wrong has no keys but its own.

    The key itself is gone, so a workload's run is the same whether it has its keys written out or inherited.
    """

    def __init__(self, sections: Mapping[str, Any], kinds: Mapping[str, type[Workload]]) -> None:
        self.sections, self.findings = dict(sections), list[Finding]()
        self._keys = {fold(kind): {key.alias for key in model.model_fields.values()} for kind, model in kinds.items()}
        written = sections.get("workloads")
        self._written: dict[str, Any] = written if isinstance(written, dict) else {}
        self._whole, self._bases = dict(self._written), dict[str, str]()
        for name, entry in self._written.items():
            if isinstance(entry, dict) and "extends" in entry:
                self._whole[name] = {key: value for key, value in entry.items() if key != "extends"}
                self._link(name, entry["extends"])
                self.sections["workloads"] = self._whole
        for name in self._order():
            if name in self._bases:
                self._whole[name] = self._inherit(self._whole[self._bases[name]], self._whole[name])

    def explained(self, findings: list[Finding]) -> list[Finding]:
        """Returns the findings, less those that only follow from another, and with the source of each inherited key."""
        failed = {each.path[:2] for each in self.findings}
        seen = {(each.rule, each.path, each.message) for each in findings}
        kept = [
            self._with_source(each)
            for each in findings
            if each.path[:2] not in failed
            and ((source := self.source(each.path)) == each.path or (each.rule, source, each.message) not in seen)
        ]
        return [*self.findings, *kept]

    def _link(self, name: str, base: object) -> None:
        at = ("workloads", name, "extends")
        if isinstance(base, str) and isinstance(self._written.get(base), dict):
            self._bases[name] = base
        elif isinstance(base, str) and base:
            meant = nearest(base, self._written.keys() - {name})
            fix = "" if meant else "name another workload of this stack"
            self.findings.append(EXTENDS.error(at, f"workloads has no {base}", fix, {at: meant} if meant else None))
        elif base:
            self.findings.append(
                EXTENDS.error(
                    at, "this must be the name of one workload", "to inherit from several, let one extend the next"
                )
            )

    def _order(self) -> list[str]:
        """Returns the workloads, each after the one that it extends. A circle is reported and cut."""
        while True:
            try:
                return list(graphlib.TopologicalSorter({k: [v] for k, v in self._bases.items()}).static_order())
            except graphlib.CycleError as error:
                circle = error.args[1][::-1]
                message = f"these workloads extend each other: {' extends '.join(circle[:12])}"
                at = ("workloads", circle[0], "extends")
                self.findings.append(EXTENDS.error(at, message, "remove one of these links to break the cycle"))
                del self._bases[circle[0]]

    def _inherit(self, base: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
        keys = self._keys.get(fold(str(own.get("kind") or base.get("kind"))), base)
        return _merged({key: value for key, value in base.items() if key in keys and key not in _NOT_INHERITED}, own)

    def source(self, path: KeyPath) -> KeyPath:
        """Returns where a key was written: in its own workload, or in one that this extends."""
        if len(path) < 3 or path[0] != "workloads" or not _has(self._whole.get(str(path[1])), path[2:]):
            return path
        name = str(path[1])
        while name in self._bases and not _has(self._written[name], path[2:]):
            name = self._bases[name]
        return ("workloads", name, *path[2:])

    def _with_source(self, finding: Finding) -> Finding:
        """Says where to remove a key that the workload only inherits."""
        sources = [self.source(at) for at, value in finding.edit.items() if value is None and self.source(at) != at]
        advice = (f"; it comes from {dotted(each)}, so remove it there or set it to null here" for each in sources)
        return replace(finding, fix=finding.fix + "".join(advice))


def _merged(base: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    both = (key for key in own if isinstance(own[key], dict) and own[key] and isinstance(base.get(key), dict))
    return base | own | {key: _merged(base[key], own[key]) for key in both}


def _has(entry: Any, path: KeyPath) -> bool:
    inside = walk(entry[path[0]], path[:1]) if isinstance(entry, dict) and path[0] in entry else ()
    return any(at == path for at, _ in inside)
