"""Reads what `setup` and `pip` do to a pod's Ray, and what an image's tag tells about it."""

import re
import shlex
from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from packaging.requirements import Requirement

_OFFICIAL_TAG = re.compile(r"(?:.*/)?(?:rayproject|anyscale)/ray(?:-ml|-llm)?:(\d+\.\d+\.\d+)([-.@].*)?")
_SOURCE_OPTION = re.compile(r"(-i|-f|--(extra-)?index-url|--find-links|--no-index|--trusted-host|--proxy|--cert)\b")
_PATH_OPTION = re.compile(r"(-[rcef]\s*|--(requirement|constraint|editable|find-links)[=\s]+)(?P<path>[^/$\s][^:]*)")
_LOCAL_PACKAGE = re.compile(r"(?P<path>\.[^:]*|\w[-\w.]*/[^:@]*|\w[-\w.+]*\.(whl|tar\.gz))")
_PIP_COMMAND = re.compile(r"\bpip[\d.]* +install\b([^\n;&|#]*)")


def version_in_tag(image: str | None) -> str | None:
    """Returns the Ray version in the tag of an official image, or of a mirror that keeps its path."""
    match = _OFFICIAL_TAG.fullmatch(image or "")
    return match[1] if match else None


def python_in_tag(image: str | None) -> str | None:
    """Returns the Python version, such as 3.11, that the tag of an official image names."""
    match = _OFFICIAL_TAG.fullmatch(image or "")
    python = re.search(r"-py(\d)(\d+)", match[2] or "") if match else None
    return f"{python[1]}.{python[2]}" if python else None


def ray_requirement(entry: str) -> "Requirement | None":
    """Returns a `pip` entry as a requirement, if it asks for Ray. It may follow an option, as in `-U ray`."""
    if "ray" not in entry.lower():
        return None
    from packaging.requirements import InvalidRequirement, Requirement  # slow to load, and few stacks get here

    try:
        wanted = Requirement(re.sub(r"^(-U|--upgrade|--pre|--force-reinstall)\s+", "", entry).strip())
    except InvalidRequirement:  # an option, a path or an address
        return None
    return wanted if wanted.name.lower() == "ray" else None


def requirements_in_pip(pip: Sequence[str]) -> list["Requirement"]:
    return [wanted for entry in pip if (wanted := ray_requirement(entry))]


def requirements_in_setup(setup: Sequence[str]) -> list["Requirement"]:
    """Returns what the `pip install` commands in `setup` ask of Ray, as far as that shows without running them."""
    found = []
    for arguments in _PIP_COMMAND.findall("\n".join(setup).replace("\\\n", " ")):
        try:
            found += requirements_in_pip(shlex.split(arguments))
        except ValueError:  # a quotation that goes on beyond this command
            continue
    return found


def pinned_version(wanted: "Requirement") -> str | None:
    """Returns the one release that a requirement allows, in three parts."""
    for each in wanted.specifier:
        if each.operator in ("==", "===") and re.fullmatch(r"\d+\.\d+(\.\d+)?", each.version):
            return each.version if each.version.count(".") == 2 else f"{each.version}.0"
    return None


def installed_version(setup: Sequence[str], pip: Sequence[str]) -> str | None:
    """Returns the Ray version that `setup` and `pip` leave behind, if the last to name Ray pins it."""
    named = [*requirements_in_setup(setup), *requirements_in_pip(pip)]
    return pinned_version(named[-1]) if named else None


def ray_alone(image: str, setup: Sequence[str], pip: Sequence[str], version: str | None) -> tuple[str, ...]:
    """Returns the `pip` entries for a container that needs Ray and nothing else, or none if the image is sure to do.

    It takes Ray from where the workload's own `pip` would.
    """
    named = [*requirements_in_setup(setup), *requirements_in_pip(pip)]
    if not version or not (setup or pip) or (version_in_tag(image) == version and not named):
        return ()
    source = f" @ {named[-1].url}" if named and named[-1].url else f"=={version}"
    return (*(entry for entry in pip if _SOURCE_OPTION.match(entry)), f"ray[default]{source}")


def with_folder(entry: str, folder: str) -> str:
    """Returns a `pip` entry with `folder` before its relative path, if it has one, as `-r requirements.txt` does."""
    match = (_PATH_OPTION if entry.startswith("-") else _LOCAL_PACKAGE).fullmatch(entry)
    return f"{entry[: match.start('path')]}{folder}/{match['path']}" if match else entry
