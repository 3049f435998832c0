"""Builds an image with the user's docker, podman or buildah, and pushes it."""

import os
import shutil
import subprocess
import tempfile
from collections import deque
from collections.abc import Callable
from pathlib import Path

from gpuyard.access.transfer.logins import Logins, logged_in
from gpuyard.access.transfer.registry import failure
from gpuyard.base.errors import GpuyardError
from gpuyard.base.programs import capture
from gpuyard.base.text import decode
from gpuyard.stack.model.plan import BuildPlan
from gpuyard.stack.source.code import Code

BUILDER_VARIABLE = "GPUYARD_BUILDER"
_BUILDERS = ("docker", "podman", "buildah")


def build_and_push(build: BuildPlan, logins: Logins, say: Callable[[str], None]) -> None:
    """Builds an image and pushes it. `say` hears each line that the builder prints."""
    builder, spec = _builder(), build.spec
    is_docker = Path(builder).name == "docker"
    with tempfile.TemporaryDirectory(prefix="gpuyard-build-") as folder:
        _stage(build.context, context := Path(folder, "context"))
        (recipe := Path(folder, "Dockerfile")).write_bytes(build.recipe or b"")
        options = ["--platform", spec.platform, "--file", str(recipe), "--tag", build.reference]
        options += [word for name, value in spec.args.items() for word in ("--build-arg", f"{name}={value}")]
        # Docker's format keeps SHELL and HEALTHCHECK, and layers make the next build quick.
        options += [] if is_docker else ["--format", "docker", "--layers"]
        if complaint := _run([builder, "build", *options, str(context)], logins, say):
            raise GpuyardError(
                f"{builder} could not build {spec.build}. Nothing was pushed. It ended with:\n{complaint}"
            )
    # Docker itself speaks plain HTTP to a registry on this machine, and the others must be told to.
    local = build.reference.split("/")[0].partition(":")[0] in ("localhost", "127.0.0.1")
    options = ["--tls-verify=false"] if local and not is_docker else []
    if complaint := _run([builder, "push", *options, build.reference], logins, say):
        raise failure(f"Cannot push {build.reference}", complaint)


def _builder() -> str:
    """Returns the first builder that works. Docker is often installed where its engine is not running."""
    chosen, reasons = os.environ.get(BUILDER_VARIABLE), []
    for name in [chosen] if chosen else _BUILDERS:
        if not shutil.which(name):
            reasons.append(f"{name} is not on PATH")
        elif (done := capture([name, "info"])).returncode:
            reasons.append(f"`{name} info` fails: {(done.stderr.strip().splitlines() or ['no reason'])[0]}")
        else:
            return name
    raise GpuyardError(
        f"An image must be built, and no builder works here: {'; '.join(reasons)}. "
        "Start or install docker, podman or buildah, or name an image that exists."
    )


def _stage(context: Code, target: Path) -> None:
    """Copies the folder for the builder.

    The builder gets a copy of just the files that were hashed, so the tag tells the truth and no secret slips in.
    """
    target.mkdir()
    try:
        for name in context.sizes:
            (copy := target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(context.sources[name], copy, follow_symlinks=False)
            if not copy.is_symlink():
                copy.chmod(0o755 if copy.stat().st_mode & 0o100 else 0o644)
        context.confirm()
    except OSError as error:
        raise GpuyardError(f"Cannot copy {context.folder} for the builder: {error}") from None


def _run(argv: list[str], logins: Logins, say: Callable[[str], None]) -> str | None:
    """Runs the builder, and returns the last lines of its output if it fails."""
    last = deque[str](maxlen=20)
    with (
        logged_in(logins) as env,
        subprocess.Popen(
            argv, env=env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        ) as process,
    ):
        for line in process.stdout or ():
            last.append(decode(line).rstrip())
            say(last[-1])
    return "\n".join(last) or f"exit code {process.returncode}" if process.returncode else None
