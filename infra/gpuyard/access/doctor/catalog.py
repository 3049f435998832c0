"""The diagnoses that gpuyard knows. diagnoses.yaml explains their fields."""

import re
import string
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import yaml

State = Literal["broken", "waiting", "warning", "unknown"]

_HERE = Path(__file__).parent
PASS_ON = "Only the stack's administrator can mend this. Ask them to do the following."
FOR_MEMBERS: dict[str, str] = yaml.load((_HERE / "for_members.yaml").read_bytes(), yaml.CSafeLoader)
_TOPICS = (
    *("organisation", "updates", "nodes", "queues", "pods", "services"),
    *("storage", "running", "attempts", "ray", "https"),
)


@dataclass(frozen=True, kw_only=True)
class Diagnosis:
    name: str
    facts: Sequence[str] = ()
    sources: Sequence[str] = ()
    wordings: str = ""
    pattern: str = ""
    env: str | None = None
    cause: str
    fix: str
    key: str | None = None
    volumes: Sequence[str] = ()
    state: State = "broken"
    vagueness: int = 0
    hides: Sequence[str] = ()

    @property
    def member_fix(self) -> str:
        """The fix for a team's member, who cannot edit the stack or run Pulumi."""
        own = FOR_MEMBERS.get(self.name, f"{PASS_ON} {self.fix}")
        return self.fix if own == "same" else own


def _read(file: Path) -> list[Diagnosis]:
    entries = yaml.load(file.read_bytes(), yaml.CSafeLoader) or {}
    return [Diagnosis(name=name, **entry) for name, entry in entries.items()]


BY_TOPIC = {topic: _read(_HERE / "known" / f"{topic}.yaml") for topic in _TOPICS}
BY_TOPIC["added"] = _read(_HERE / "diagnoses.yaml")
DIAGNOSES = [each for entries in BY_TOPIC.values() for each in entries]


def filled(text: str, values: Mapping[str, str]) -> str:
    """Puts values into a cause, a fix or a key. One that is not known, and cannot be left out, is put in capitals."""

    def names_in(part: str) -> set[str]:
        return {name for _, name, _, _ in string.Formatter().parse(part) if name}

    def chosen(match: re.Match[str]) -> str:
        return next((part for part in match[1].split("|") if names_in(part) <= values.keys()), "")

    text = re.sub(r"\[\[(.*?)]]", chosen, text)
    if "stack" not in values:
        text = text.replace(" -s {stack}", "")
    return text.format_map({name: name.upper() for name in names_in(text)} | dict(values))
