"""The whole stack: turns its sections into models, reporting every bad value rather than the first."""

import copy
import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, get_args

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from gpuyard.findings import Finding, KeyPath, Rule, as_yaml, listing, nearest
from gpuyard.spec.base import DNS_LABEL, Invalid, Model, Secure
from gpuyard.spec.cluster import Cluster
from gpuyard.spec.policies import Budget, Checks, Operators, Queue, Registry, Teardown
from gpuyard.spec.pools import Pool
from gpuyard.spec.volumes import Volume
from gpuyard.spec.workloads import KINDS, Workload

UNKNOWN_KEY = Rule("unknown-key", "Every key must be one that gpuyard knows.", fatal=True)
MISSING_KEY = Rule("missing-key", "A key with no sensible default must be given.", fatal=True)
BAD_VALUE = Rule("bad-value", "A value must have the right type and form.", fatal=True)
TEXT = Rule("quote-text", "Text that YAML would read as a number, date or boolean must be quoted.", fatal=True)

SINGLE: dict[str, type[Model]] = {
    "cluster": Cluster,
    "operators": Operators,
    "budget": Budget,
    "teardown": Teardown,
    "checks": Checks,
}
NAMED: dict[str, type[Model]] = {
    "pools": Pool,
    "volumes": Volume,
    "workloads": Workload,
    "registries": Registry,
    "queues": Queue,
}
SECTIONS = (*SINGLE, *NAMED, "secrets")

M = TypeVar("M", bound=Model)


class StackSpec:
    """A stack's sections. A bad key is reported and left out, so that the rest can still be checked."""

    def __init__(self, sections: Mapping[str, Any], source: Callable[[KeyPath], str | None] = lambda _: None) -> None:
        """`source` gives the text that an unquoted value had in the file."""
        self._sections, self._source = sections, source
        self.findings: list[Finding] = []
        self.unsound: set[KeyPath] = set()
        """Entries that lost a key: nothing is concluded from their defaults."""
        self.dropped: set[KeyPath] = set()
        """The keys that were left out."""
        for key in sections:
            if key not in (*SECTIONS, "gcp:project"):
                self._unknown((key,), SECTIONS)
        project = sections.get("gcp:project")
        self.gcp_project = "" if project is None or isinstance(project, Secure) else str(project).strip()
        self.cluster = self._single("cluster", Cluster) or Cluster()
        self.operators = self._single("operators", Operators)
        self.budget = self._single("budget", Budget)
        self.teardown = self._single("teardown", Teardown)
        self.checks = self._single("checks", Checks)
        self.pools = self._named("pools", Pool)
        self.volumes = self._named("volumes", Volume)
        self.workloads = self._named("workloads", Workload)
        self.registries = self._named("registries", Registry)
        self.queues = self._named("queues", Queue)

    def declared(self, section: str) -> list[str]:
        """The names in a section, whether or not their entries are valid."""
        entries = self._sections.get(section)
        return sorted(entries) if isinstance(entries, dict) else []

    def _single(self, section: str, model: type[M]) -> M | None:
        value = self._sections.get(section)
        return self._entry((section,), model, value) if value else None

    def _named(self, section: str, model: type[M]) -> dict[str, M]:
        entries = self._sections.get(section) or {}
        if not isinstance(entries, dict):
            if not isinstance(entries, Secure):
                self.findings.append(
                    BAD_VALUE.error((section,), "expected names, each with its keys", "write NAME: {...}")
                )
            return {}
        parsed = {}
        for name, value in sorted(entries.items()):
            path = (section, name)
            if not re.fullmatch(DNS_LABEL, name):
                meant = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")
                message = f"{name!r} becomes part of resource names: lower-case letters, digits and inner hyphens"
                fix = f"rename it to {meant if meant[:1].isalpha() else f'x{meant}'}"
                self.findings.append(BAD_VALUE.error(path, f"{message}, starting with a letter", fix))
            chosen: Any = self._kind(path, value or {}) if model is Workload else model
            if chosen and (entry := self._entry(path, chosen, value or {})):
                parsed[name] = entry
        return parsed

    def _kind(self, path: KeyPath, value: Any) -> type[Workload] | None:
        if not isinstance(value, dict):
            return Workload
        kind = str(value.get("kind") or "").strip().lower().replace("_", "-")
        if kind not in KINDS:
            at, meant = (*path, "kind"), nearest(kind, KINDS)
            rule, given = (BAD_VALUE, f"{kind!r} is not a kind") if kind else (MISSING_KEY, "a workload needs a kind")
            fix = "" if meant else "choose one"
            self.findings.append(rule.error(at, f"{given}: {listing(KINDS)}", fix, {at: meant} if meant else None))
        return KINDS.get(kind)

    def _entry(self, path: KeyPath, model: type[M], value: Any) -> M | None:
        while True:
            try:
                return model.model_validate(value)
            except ValidationError as failure:
                errors = failure.errors(include_url=False)
            self.unsound.add(path)
            value = copy.deepcopy(value)
            places = {_place(value, error): error for error in errors}
            doomed = []
            for at, error in places.items():
                inner = any(len(other) > len(at) and other[: len(at)] == at for other in places)
                if (*path, *at) not in self.dropped and not inner and not isinstance(error["input"], Secure):
                    self._report(path, at, error, model)
                doomed.append(at[:-1] if error["type"] == "missing" else at)
            if () in doomed:
                return None
            for at in doomed:
                # A list loses all its items, so that the indexes in later findings stay true.
                at = at[: next((i for i, key in enumerate(at) if isinstance(key, int)), len(at))]
                self.dropped.add((*path, *at))
                _remove(value, at)

    def _report(self, entry: KeyPath, at: KeyPath, error: ErrorDetails, model: type[Model]) -> None:
        path, given, kind = (*entry, *at), error["input"], error["type"]
        cause = error.get("ctx", {}).get("error")
        if kind == "extra_forbidden":
            return self._unknown(path, _keys(model, at[:-1]))
        if kind == "missing":
            fix = "add it; a section in the stack file replaces the one in Pulumi.yaml whole"
            finding = MISSING_KEY.error(path, "this key is required", fix if len(at) == 1 else "add it")
        elif isinstance(given, bool | int | float) and (kind == "string_type" or at[-1:] == ("command",)):
            written = self._source(path) or as_yaml(given)
            message = f"this must be text, and without quotes Pulumi delivers {written} as {as_yaml(given)}"
            finding = TEXT.error(path, message, edit={path: written})
        elif isinstance(cause, Invalid):
            fix = cause.fix or ("" if cause.meant else "correct it")
            finding = BAD_VALUE.error(path, str(cause), fix, {path: cause.meant} if cause.meant else None)
        elif kind == "literal_error":
            choices = re.findall(r"'([^']*)'", error["ctx"]["expected"])
            meant = nearest(str(given), choices)
            message = f"{as_yaml(given)} is not one of {listing(choices)}"
            finding = BAD_VALUE.error(path, message, "" if meant else "choose one", {path: meant} if meant else None)
        else:
            wanted = "should be a mapping of keys" if kind in ("model_type", "dict_type") else error["msg"]
            shown = {"dict": "a mapping", "list": "a list"}.get(type(given).__name__) or as_yaml(given)
            fix = "quote it if it holds ': '" if kind == "string_type" else "correct it"
            finding = BAD_VALUE.error(path, f"{wanted.removeprefix('Input ')}, but is {shown}", fix)
        return self.findings.append(finding)

    def _unknown(self, path: KeyPath, keys: Any) -> None:
        meant = nearest(str(path[-1]), keys)
        message = (
            f"unknown key; did you mean {meant}?" if meant else f"unknown key; the keys here are {listing(keys, 'and')}"
        )
        self.findings.append(UNKNOWN_KEY.error(path, message, f"rename it to {meant}" if meant else "remove it"))


def _place(value: Any, error: ErrorDetails) -> KeyPath:
    """The error's location as keys of the file, without the steps that pydantic adds for unions and shorthands."""
    at: list[str | int] = []
    for key in error["loc"]:
        if (isinstance(value, dict) and key in value) or (isinstance(value, list) and isinstance(key, int)):
            at.append(key)
            value = value[key]  # type: ignore[index]
    return (*at, error["loc"][-1]) if error["type"] == "missing" else tuple(at)


def _remove(value: Any, at: KeyPath) -> None:
    for key in at[:-1]:
        value = value.get(key, {})
    value.pop(at[-1], None)


def _keys(model: type[Model], at: KeyPath) -> list[str]:
    """The keys of the model that stands at a place inside `model`."""

    def inner(annotation: Any) -> Any:
        if isinstance(annotation, type) and issubclass(annotation, Model):
            return annotation
        return next(filter(None, map(inner, get_args(annotation))), None)

    steps = iter(at)
    for key in steps:
        field = next((field for field in model.model_fields.values() if field.alias == key), None)
        if field:
            model = inner(field.annotation) or model
            if key == "workerGroups":
                next(steps, None)
    return [field.alias or name for name, field in model.model_fields.items()]
