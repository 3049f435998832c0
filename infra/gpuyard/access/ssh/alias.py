"""The settings with which OpenSSH reaches a workload, and the alias that keeps them in the user's ~/.ssh."""

import os
import re
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from gpuyard.base.errors import GpuyardError

_KEPT_VARIABLES = (
    "PATH KUBECONFIG PULUMI_BACKEND_URL PULUMI_HOME PULUMI_CONFIG_PASSPHRASE_FILE CLOUDSDK_CONFIG "
    "GOOGLE_APPLICATION_CREDENTIALS GOOGLE_IMPERSONATE_SERVICE_ACCOUNT XDG_CONFIG_HOME GPUYARD_SANDBOX"
)
"""What finds the stack and its cluster, and holds no secret. An editor starts ssh without the shell's variables."""
_INCLUDE = "Include ~/.ssh/gpuyard/*.conf"


def settings(arguments: Sequence[str], anywhere: bool) -> dict[str, str]:
    """Returns OpenSSH's settings. `arguments` are those of `gpuyard ssh`. `anywhere`: they work from any folder."""
    argv = [sys.executable, "-m", "gpuyard", "ssh", "--stdio", *arguments]
    if anywhere:
        variables = [f"{name}={os.environ[name]}" for name in _KEPT_VARIABLES.split() if name in os.environ]
        argv = ["env", *variables, "sh", "-c", 'cd "$0" && exec "$@"', os.getcwd(), *argv]
    if not (proxy := shlex.join(argv)).isprintable():
        raise GpuyardError("SSH's settings cannot hold a line break, and a path here has one.", "Rename that folder.")
    return {
        "ProxyCommand": proxy.replace("%", "%%"),
        # The other end is the command above, on this machine. Kubernetes checks the cluster's own certificate.
        "StrictHostKeyChecking": "no",
        "UserKnownHostsFile": "/dev/null",
        "GlobalKnownHostsFile": "/dev/null",
        "UpdateHostKeys": "no",
        "LogLevel": "ERROR",
    }


def write_alias(name: str, arguments: Sequence[str]) -> Path:
    """Writes the alias into a file of its own, has ~/.ssh/config include that, and returns the file."""
    if not re.fullmatch(r"[a-z0-9][-a-z0-9_.]{0,99}", name):
        raise GpuyardError(f"{name!r} cannot be an alias.", "Use lower-case letters, digits, '-', '_' and '.'.")
    lines = [f"Host {name}", *(f"  {key} {value}" for key, value in settings(arguments, anywhere=True).items())]
    folder = Path.home() / ".ssh"
    file, config = folder / "gpuyard" / f"{name}.conf", folder / "config"
    try:
        before = config.read_bytes() if config.exists() else b""
        if re.search(rb"(?im)^\s*host[ \t=]+(\S+[ \t]+)*" + re.escape(name.encode()) + rb"(\s|$)", before):
            raise GpuyardError(f"{config} already has a host called {name}.", "Choose another alias.")
        for each in (folder, file.parent):
            each.mkdir(mode=0o700, exist_ok=True)
        _write(
            file,
            os.fsencode("\n".join(["# Written by gpuyard ssh --alias. Delete it to remove the alias.", *lines, ""])),
        )
        if _INCLUDE.encode() not in map(bytes.strip, before.splitlines()):
            # First, since further down it would belong to the last Host.
            _write(config.resolve(), f"{_INCLUDE}\n\n".encode() + before)
    except OSError as error:
        raise GpuyardError(
            f"Cannot write {error.filename}: {error.strerror}.",
            f"If another program manages {config}, have it start with the line: {_INCLUDE}",
        ) from None
    return file


def _write(file: Path, content: bytes) -> None:
    """Replaces a file in one step. ssh refuses one that others may write."""
    (new := file.with_name(f".{file.name}.gpuyard")).touch(0o600)
    new.write_bytes(content)
    new.replace(file)
