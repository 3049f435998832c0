"""A stack's configuration, as Pulumi assembles it from the stack file and Pulumi.yaml."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpuyard.base.findings import Finding, Rule, StackRefused
from gpuyard.base.keys import KeyPath, dotted, walk
from gpuyard.base.scalars import read_unquoted
from gpuyard.base.text import listing, nearest
from gpuyard.stack.spec.base import Secure
from gpuyard.stack.spec.entries import TEXT
from gpuyard.stack.spec.project import Project, stack_name
from gpuyard.stack.spec.stack import SECTIONS
from gpuyard.stack.spec.yamlfile import SYNTAX, Document, Mark, read_yaml

NAMESPACE = Rule("namespace", "Sections live under `config:`, each with the prefix `gpuyard:`.", fatal=True)
SECRET = Rule("secret", "Secrets are `secure:` values under `secrets`, and nowhere else.", fatal=True)
CREDENTIAL = Rule("credential", "Tokens, keys and passwords must not be written in plain config.")
TOO_LARGE = Rule("config-size", "Pulumi passes config in one environment variable, which Linux caps at 128 KiB.")
UNSEEN = Rule("environment", "`check` cannot see values that come from a Pulumi ESC environment.")
REPLACED = Rule(
    "replaced-section", "A section in the stack file replaces the one in Pulumi.yaml, with all of its keys."
)

PREFIX = "gpuyard:"
MAX_DELIVERED_BYTES = 131_057
_SAFEGUARDS = (
    *("budget.maxPerHour", "budget.maxPerRun", "teardown.after", "teardown.whenFinished"),
    *("cluster.kmsKey", "cluster.secureBoot", "cluster.nodeAccount", "cluster.network"),
)


class StackConfig:
    """One stack's config. `sections` holds `gcp:project` and each `gpuyard:` key without its prefix."""

    def __init__(
        self, project: Project, stack: str, sections: dict[str, Any] | None = None, scope: str | None = None
    ) -> None:
        self.project, self.stack = project, stack
        self.scope = scope
        """The name of the `gke.Cluster` that these sections describe, if a program made them."""
        self.address = stack
        """The stack as Pulumi is told it, which may be `org/project/stack`."""
        self.has_passphrase = False
        self.sections: dict[str, Any] = sections or {}
        self.others: dict[str, Any] = {}
        """The rest of the config, which is for providers and the program, and the stack's ESC `environment`."""
        self.findings: list[Finding] = []
        self.file: str | None = None
        self._origins: dict[str, tuple[Document, KeyPath]] = {}

    @classmethod
    def load(cls, file: Path, project: Project | None = None) -> "StackConfig":
        """Raises StackRefused if the file is no stack file at all."""
        project = project or Project.find(file.parent) or Project(file.absolute().parent)
        config = cls(project, stack_name(file))
        document = read_yaml(file)
        config.file = document.file
        config._read(document)
        return config

    @property
    def describes_stack(self) -> bool:
        """Whether the config says what to create. A program of components may have only `gcp:project` here."""
        return bool(self.sections.keys() & {"cluster", "pools", "volumes", "workloads"})

    def mark(self, path: KeyPath) -> tuple[str | None, Mark]:
        """Returns where a key was written, or else the nearest key above it."""
        if not path or path[0] not in self._origins:
            return self.file, Mark(1)
        document, prefix = self._origins[str(path[0])]
        at = (*prefix, *path[1:])
        found = next(at[:end] for end in range(len(at), -1, -1) if at[:end] in document.marks)
        return document.file, document.marks[found] if found == at else Mark(document.marks[found].line)

    def locate(self, finding: Finding) -> Finding:
        file, mark = self.mark(finding.path)
        return replace(finding, file=file, line=mark.line) if file and not finding.file else finding

    def secret_command(self, name: str) -> str:
        key = f'["{name}"]' if "." in name else f".{name}"
        return f"pulumi config set -s {self.stack} --secret --path '{PREFIX}secrets{key}'"

    def _read(self, document: Document) -> None:
        delivered: dict[str, Any] = {}
        for source, key, at, value in self._entries(document):
            key = key.replace(":config:", ":", 1) if ":" in key else f"{self.project.name}:{key}"
            if key.count(":") > 1:
                refusal = SYNTAX.error((), f"Pulumi refuses the key {key}", "write it as NAMESPACE:NAME")
                raise StackRefused([replace(refusal, file=source.file, line=source.marks[at].line)])
            delivered[key] = value
            section = key.removeprefix(PREFIX)
            if section != key or key == "gcp:project":
                self.findings += _lost(section, self.sections.get(section), value)
                self.sections[section] = _seal(value)
                self._origins[section] = (source, at)
                continue
            self.others[key] = value
            if finding := _foreign(key, value):
                self.findings.append(replace(finding, file=source.file, line=source.marks[at].line))
        for section, (source, at) in self._origins.items():
            self.findings += _altered(section, source, at)
        if (count := _delivered_bytes(delivered)) > MAX_DELIVERED_BYTES:
            message = (
                f"the config is too large: it takes {count:,} bytes, and Pulumi can deliver {MAX_DELIVERED_BYTES:,}"
            )
            self.findings.append(TOO_LARGE.error((), message, "move long scripts into `code`, or split the stack"))
        top = document.data if isinstance(document.data, dict) else {}
        self.has_passphrase = "encryptionsalt" in top and top.get("secretsprovider", "passphrase") == "passphrase"
        if top.get("environment"):
            self.others["environment"] = top["environment"]
            message = "values from the stack's ESC environments are not checked here"
            self.findings.append(UNSEEN.warning((), message, "`pulumi preview` checks them"))

    def _entries(self, document: Document) -> Iterator[tuple[Document, str, KeyPath, Any]]:
        """Yields each config value, the project's first, since a stack's value replaces one whole."""
        shared = self.project.settings.get("config")
        if self.project.document and isinstance(shared, dict):
            for key, value in shared.items():
                if not isinstance(value, dict):
                    yield self.project.document, key, ("config", key), value
                elif holder := next((name for name in ("value", "default") if name in value), None):
                    yield self.project.document, key, ("config", key, holder), value[holder]
                elif key.startswith(PREFIX):
                    finding = NAMESPACE.error(
                        (), f"in Pulumi.yaml, {key} needs `value:`", "add `value:` and indent the keys under it"
                    )
                    line = self.project.document.marks["config", key].line
                    self.findings.append(replace(finding, file=self.project.document.file, line=line))
        top = document.data if isinstance(document.data, dict) else {}
        own = top.get("config")
        if not isinstance(own, dict) and not (own is None and (shared or top.get("environment"))):
            problem = "the file is empty" if document.data is None else "the file has no `config:` mapping"
            finding = SYNTAX.error((), problem, "put gcp:project and the gpuyard: sections under `config:`")
            raise StackRefused([replace(finding, file=document.file, line=1)])
        for key in top:
            if key.startswith((PREFIX, "gcp:")):
                finding = NAMESPACE.error((), f"{key} is outside `config:`, so Pulumi ignores it", "indent it")
                self.findings.append(replace(finding, file=document.file, line=document.marks[key,].line))
        for key, value in (own or {}).items():
            yield document, key, ("config", key), value


def secret_findings(config: StackConfig) -> Iterator[Finding]:
    """Finds secrets in plain text or in the wrong place. It never quotes a value."""
    for section, value in config.sections.items():
        if section == "secrets" and isinstance(value, dict):
            for name in (name for name, secret in value.items() if not isinstance(secret, Secure)):
                yield SECRET.error(("secrets", name), "this secret is in plain text", config.secret_command(name))
        elif section == "secrets" and value:
            yield SECRET.error(("secrets",), "expected one secret per name", config.secret_command("NAME"))
        else:
            for path in (path for path, item in walk(value, (section,)) if isinstance(item, Secure)):
                fix = f"remove it, run {config.secret_command(str(path[-1]))} and name that secret in secretEnv"
                yield SECRET.error(path, f"a secure value in {dotted(path[:1])} would show in previews and state", fix)


def _seal(value: Any) -> Any:
    if isinstance(value, dict):
        return Secure(value) if list(value) == ["secure"] else {key: _seal(item) for key, item in value.items()}
    return [_seal(item) for item in value] if isinstance(value, list) else value


def _foreign(key: str, value: Any) -> Finding | None:
    """Checks a key in another namespace. It is fine, unless it is a credential or was meant for gpuyard."""
    namespace, _, name = key.partition(":")
    if key == "gcp:accessToken" or (key == "gcp:credentials" and "private_key" in str(value)):
        message = "a credential here is saved in state, and has often expired by the time of destroy"
        return CREDENTIAL.error((key,), message, "remove it and run: gcloud auth login --update-adc")
    ours = name in SECTIONS and isinstance(value, dict)
    if ours and (name in ("cluster", "pools", "volumes", "workloads") or nearest(namespace, ["gpuyard"])):
        return NAMESPACE.error(
            (name,), f"Pulumi reads this as {key}, which gpuyard does not see", f"write {PREFIX}{name}"
        )
    return None


def _lost(section: str, shared: Any, own: Any) -> Iterator[Finding]:
    """Names the keys in Pulumi.yaml's section that the stack's own leaves out. Losing a safeguard is an error."""
    if isinstance(shared, dict) and isinstance(own, dict) and (lost := [key for key in shared if key not in own]):
        message = f"this replaces all of {PREFIX}{section} in Pulumi.yaml, so the stack has no {listing(lost[:12])}"
        fix = f"copy what it needs here, or put {REPLACED.name} under checks.ignore"
        report = REPLACED.error if any(f"{section}.{key}" in _SAFEGUARDS for key in lost) else REPLACED.warning
        yield report((section,), message, fix)


def _altered(section: str, document: Document, prefix: KeyPath) -> Iterator[Finding]:
    for at, mark in document.marks.items():
        if mark.written and at[: len(prefix)] == prefix and section != "secrets":
            path = (section, *at[len(prefix) :])
            if altered := mark.altered or _respelled(path, mark.written):
                yield TEXT.error(path, f"Pulumi reads {mark.written} as {altered}", edit={path: mark.written})


def _respelled(path: KeyPath, written: str) -> str | None:
    """Returns what a number such as 12.0 becomes among an image's `args`, which pass a whole number on as text."""
    value = read_unquoted(written)[0]
    return str(value) if path[-3:-1] == ("image", "args") and type(value) is int and str(value) != written else None


def _delivered_bytes(values: dict[str, Any]) -> int:
    """Counts the bytes in which Pulumi delivers the config.

    Each object is JSON inside JSON, and Go's encoder spells <, > and & in six characters.
    """

    def encode(value: Any) -> str:
        text = json.dumps(value, separators=(",", ":"), ensure_ascii=False)
        return text.translate({ord(char): f"\\u{ord(char):04x}" for char in "<>&"})

    return len(encode({key: item if isinstance(item, str) else encode(item) for key, item in values.items()}).encode())
