"""Installs the programs that gpuyard runs and the machine lacks, once, into the user's cache."""

import asyncio
import os
import shutil
import sys
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import filelock
import platformdirs

from gpuyard.base.errors import GpuyardError
from gpuyard.base.units import duration
from gpuyard.stack.model.names import digest

_COMPLETE = ".complete"
_SILENT_SECONDS = 30
_last_report = [0.0]


def cache_dir() -> Path:
    return Path(os.environ.get("GPUYARD_CACHE") or platformdirs.user_cache_path("gpuyard")).absolute()


def report(text: str) -> None:
    """Says how far an installation has come."""
    _last_report[0] = time.monotonic()
    print(f"  {text}", file=sys.stderr, flush=True)


def conda_prefix(name: str, *specs: str) -> Path:
    """Returns a prefix with these packages of conda-forge, and all that they depend on."""
    message = f"Installing {' '.join(specs)}"
    return install_once(f"{name}-{digest(specs)}", message, lambda prefix: _install(specs, prefix, dependencies=True))


def conda_programs(name: str, *specs: str, programs: Sequence[str]) -> Path:
    """Returns a folder with only some programs of conda-forge's packages. Each must need no other file."""

    def install(target: Path) -> None:
        _install(specs, prefix := target / "prefix", dependencies=False)
        for program in programs:
            (prefix / "bin" / program).resolve().rename(target / program)
        shutil.rmtree(prefix)

    return install_once(f"{name}-{digest(specs, programs)}", f"Installing {' '.join(specs)}", install)


def _install(specs: Sequence[str], prefix: Path, *, dependencies: bool) -> None:
    async def create() -> None:
        import rattler  # slow to load, and needed only once

        records = await rattler.solve(
            ["conda-forge"],
            specs,
            gateway=rattler.Gateway(cache_dir=cache_dir() / "downloads" / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        named = {spec.partition("=")[0] for spec in specs}
        wanted = [record for record in records if dependencies or record.name.normalized in named]
        report(f"downloading {sum(record.size or 0 for record in wanted) / 1e6:.0f} MB")
        await rattler.install(wanted, prefix, cache_dir=prefix / ".packages", show_progress=sys.stderr.isatty())

    try:
        asyncio.run(create())
    except Exception as error:  # rattler's exceptions share no base class
        raise GpuyardError(f"Cannot install {' '.join(specs)} from conda-forge: {error}") from None
    shutil.rmtree(prefix / ".packages")


def installed(name: str) -> bool:
    return (cache_dir() / name / _COMPLETE).exists()


def lock_for(name: str) -> filelock.BaseFileLock:
    """Returns the lock that a process holds while it writes to a folder of the cache."""
    try:
        cache_dir().mkdir(parents=True, exist_ok=True)
        (file := cache_dir() / f"{name}.lock").touch()
    except OSError as error:
        raise GpuyardError(
            f"Cannot write to {cache_dir()} ({error.strerror}). Set GPUYARD_CACHE to another folder."
        ) from None
    return filelock.FileLock(file)


def install_once(name: str, message: str, install: Callable[[Path], None]) -> Path:
    """Fills a folder of the cache unless it is complete. Other processes wait for it."""
    target = cache_dir() / name
    if installed(name):
        return target
    lock = lock_for(name)
    finished, started = threading.Event(), time.monotonic()

    def heartbeat() -> None:
        while not finished.wait(1):
            if time.monotonic() - max(started, _last_report[0]) > _SILENT_SECONDS:
                report(f"still working, {duration(time.monotonic() - started)} so far")

    print(f"{message} (once, into {cache_dir()})", file=sys.stderr)
    threading.Thread(target=heartbeat, daemon=True).start()
    try:
        with lock:
            if not installed(name):
                shutil.rmtree(target, ignore_errors=True)
                target.mkdir()
                install(target)
                (target / _COMPLETE).touch()
    finally:
        finished.set()
    return target
