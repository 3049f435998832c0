"""The base model, and the value types that every section shares."""

import re
import zlib
from collections.abc import Callable
from decimal import Decimal
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema, model_validator
from pydantic.alias_generators import to_camel

from gpuyard.base.units import MIB


class Model(BaseModel):
    """The base of every section: frozen, camelCase in the file, and strict about unknown keys.

    A docstring under a field describes it.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, alias_generator=to_camel, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _empty_is_absent(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return {key: value for key, value in data.items() if value is not None and value != "" and value != {}}

    def written(self, *fields: str) -> dict[str, Any]:
        """Returns what the user wrote, normalised and under the file's keys: all of it, or just these fields."""
        return self.model_dump(by_alias=True, exclude_unset=True, include=set(fields) or None)


class Invalid(ValueError):
    """A bad value, with its fix and, where one is obvious, the value that was meant."""

    def __init__(self, message: str, fix: str = "", meant: Any = None) -> None:
        super().__init__(message)
        self.fix, self.meant = fix, meant


class Secure:
    """Stands for a Pulumi `secure:` value. A plan never holds the value itself, only enough to see it change."""

    def __init__(self, ciphertext: object = None) -> None:
        self.fingerprint = f"{zlib.crc32(str(ciphertext).encode()):x}"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Secure) and other.fingerprint == self.fingerprint

    def __repr__(self) -> str:
        return "(secret)"


def _word(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    word = value.strip()
    if "$" in word:
        raise Invalid(f"{word!r} holds a variable, and variables are not expanded in a stack file", "write the value")
    if not word or re.search(r"\s", word):
        raise Invalid(f"{word!r} is not one word", "write it without spaces")
    return word


def _choice(value: Any) -> Any:
    return value.strip().lower().replace("_", "-") if isinstance(value, str) else value


def _not_bool(value: Any) -> Any:
    if isinstance(value, bool):
        raise Invalid(f"{str(value).lower()} is not a number", "write a whole number")
    return value


def _bytes(value: Any) -> int:
    match = re.fullmatch(r"(\d{1,19}(?:\.\d+)?) *([A-Za-z]*)", str(value).strip())
    if not match:
        raise Invalid(f"{value!r} is not a size", "write a Kubernetes quantity, such as 150Gi")
    number, unit = match.groups()
    powers = {"k": 1000, "Ki": 1024, "": 1}
    for exponent, letter in enumerate("MGTP", 2):
        powers |= {letter: 1000**exponent, f"{letter}i": 1024**exponent}
    if unit == "m":
        raise Invalid(f"{value} is thousandths of a byte: a small m means milli", f"or {number}Gi", f"{number}Mi")
    if unit not in powers:
        meant = f"{number}{unit[0].upper()}i" if unit[0].upper() in "MGTP" else None
        raise Invalid(f"{unit!r} is not a Kubernetes unit (Mi, Gi, Ti, or decimal M, G, T)", meant=meant)
    count = int(Decimal(number) * powers[unit])
    if count < MIB:
        raise Invalid(f"{value} is only {count} bytes", "or another size with a unit", f"{number}Gi" if count else None)
    return count


def _millicores(value: Any) -> int:
    match = re.fullmatch(r"(\d{1,9}(?:\.\d+)?|\.\d+) *(m?)", str(value).strip())
    count = int(Decimal(match[1]) * (1 if match[2] else 1000)) if match else 0
    if not count:
        raise Invalid(f"{value!r} is not an amount of CPU", "write cores or millicores, such as 8 or 500m")
    return count


def _seconds(value: Any) -> int:
    text = str(value).replace(" ", "").lower()
    units = {"s": 1, "m": 60, "h": 3600, "d": 86400}
    part = r"(\d{1,9}(?:\.\d+)?)([smhd])"
    total = int(sum(Decimal(number) * units[unit] for number, unit in re.findall(part, text)))
    if not re.fullmatch(f"(?:{part})+", text) or not 0 < total <= 3650 * 86400:
        raise Invalid(f"{value!r} is not a duration from 1s to 3650d", "write it with a unit, such as 90m, 12h or 7d")
    return total


def _seconds_or_off(value: Any) -> int:
    return 0 if re.fullmatch(r"0+ *[smhd]?|off|false", str(value).strip().lower()) else _seconds(value)


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _setting(value: Any) -> Any:
    return str(value).lower() if isinstance(value, bool | int) else value


def matching(pattern: str, wanted: str) -> BeforeValidator:
    """Validates a word against a pattern; `wanted` says in words what the pattern allows."""

    def check(value: Any) -> Any:
        word = _word(value)
        if isinstance(word, str) and not re.fullmatch(pattern, word):
            raise Invalid(f"{word!r} is not allowed here", f"use {wanted}")
        return word

    return BeforeValidator(check)


def _parsed(parse: Callable[[Any], int], *json_types: str) -> tuple[BeforeValidator, WithJsonSchema]:
    return BeforeValidator(parse), WithJsonSchema({"type": list(json_types)})


AnyCase = BeforeValidator(_choice)
OneOrMore = BeforeValidator(_listed)

Word = Annotated[str, BeforeValidator(_word)]
Lower = Annotated[Word, AnyCase]
Number = Annotated[int, Field(ge=0, le=1_000_000), BeforeValidator(_not_bool)]
Count = Annotated[int, Field(ge=1, le=1_000_000), BeforeValidator(_not_bool)]
Size = Annotated[int, *_parsed(_bytes, "string")]
Cpu = Annotated[int, *_parsed(_millicores, "number", "string")]
Duration = Annotated[int, *_parsed(_seconds, "string")]
DurationOrOff = Annotated[int, *_parsed(_seconds_or_off, "string", "integer", "boolean")]
Setting = Annotated[str, BeforeValidator(_setting), WithJsonSchema({"type": ["string", "integer", "boolean"]})]

DNS_LABEL = r"[a-z]([-a-z0-9]*[a-z0-9])?"
_LABEL_PART = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
Name = Annotated[str, matching(DNS_LABEL, "lower-case letters, digits and inner hyphens, starting with a letter")]
LabelKey = Annotated[
    str, matching(rf"([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?{_LABEL_PART}", "a Kubernetes key, such as example.com/team")
]
LabelValue = Annotated[str, matching(_LABEL_PART, "up to 63 letters, digits and inner '-', '_' or '.'")]
