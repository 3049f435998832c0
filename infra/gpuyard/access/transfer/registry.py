"""Asks registries what they have and copies images between them, with crane."""

import re
import shutil
import subprocess
from pathlib import Path

from gpuyard.access.transfer.logins import Logins, logged_in
from gpuyard.base.errors import GpuyardError
from gpuyard.base.programs import capture

_MISSING = re.compile(r"MANIFEST_UNKNOWN|NAME_UNKNOWN|NOT_FOUND|404 Not Found")
_REFUSED = re.compile(r"UNAUTHORIZED|DENIED|401 Unauthorized|403 Forbidden")
_HIDE_MISSING = ("docker.io/", "quay.io/")
"""These refuse to speak of a repository that does not exist yet."""


def has(image: str, logins: Logins) -> bool:
    return _digest(image, logins) is not None


def _digest(image: str, logins: Logins) -> str | None:
    """Returns an image's digest, or None if the registry does not have it."""
    done = _crane(logins, "digest", image)
    absent = _MISSING.search(done.stderr) or (image.startswith(_HIDE_MISSING) and _REFUSED.search(done.stderr))
    if done.returncode and not absent:
        raise failure(f"Cannot ask the registry for {image}", done.stderr)
    return None if done.returncode else done.stdout.strip()


def mirror(source: str, target: str, logins: Logins) -> None:
    """Copies an image with every platform, so that the copy has the original's digest."""
    if (done := _crane(logins, "copy", source, target)).returncode:
        raise failure(f"Cannot copy {source} to {target}", done.stderr)


def append(base: str, layer: Path, image: str, logins: Logins) -> None:
    """Pushes `base` with one more layer, which needs no builder."""
    if (done := _crane(logins, "append", f"--base={base}", f"--new_layer={layer}", f"--new_tag={image}")).returncode:
        raise failure(f"Cannot push {image}, which is made from cluster.helperImage", done.stderr)


def delete(image: str, logins: Logins) -> None:
    """Deletes an image by its digest, since most registries do not delete by tag."""
    digest = _digest(image, logins)
    if digest and (done := _crane(logins, "delete", f"{image.rpartition(':')[0]}@{digest}")).returncode:
        raise failure(f"Cannot delete {image}", done.stderr)


def failure(what: str, output: str) -> GpuyardError:
    said = (output.strip().splitlines() or ["no reason was given"])[-1].removeprefix("Error: ")
    if _REFUSED.search(said.upper()) or _REFUSED.search(said):
        fix = "Check the image's name, and the registry's username and passwordSecret or your Google account's rights."
    else:
        fix = "Check the image's name, and that this machine can reach the registry."
    return GpuyardError(f"{what}: {said}", fix)


def _crane(logins: Logins, *args: str) -> "subprocess.CompletedProcess[str]":
    from gpuyard.clients.tool_cache import conda_prefix  # slow to load, and a preview does without

    program = shutil.which("crane") or str(conda_prefix("crane", "crane=0.21") / "bin" / "crane")
    with logged_in(logins) as env:
        return capture([program, *args], env=env)
