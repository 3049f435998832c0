"""Builds programs from their Go modules into the cache of tools, and leaves nothing else behind."""

import json
import shutil
import sys
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import astuple, dataclass, field
from functools import partial
from pathlib import Path

import filelock
from packaging.version import Version

from gpuyard.base.errors import GpuyardError
from gpuyard.base.programs import capture
from gpuyard.base.versions import release_of
from gpuyard.clients.tool_cache import cache_dir, conda_prefix, install_once, installed, lock_for, report
from gpuyard.stack.model.names import digest

_GO = Version("1.26")
_WORK = "go-build"
_WORK_BYTES = 3e9
_BATCH = 350
# These programs mostly wait, so optimising them costs more than it saves. They spend the rest of their time in the
# standard library, which is optimised, and compiled once for all of them.
_FLAGS = ("-trimpath", "-gcflags=all=-N -l -dwarf=false", "-gcflags=std=-dwarf=false")


@dataclass(frozen=True)
class Trimmed:
    """A dependency of which only a few packages are compiled."""

    module: str
    kept: tuple[str, ...]
    """The folders of the packages that stay as they are."""
    replaced: dict[str, str]
    """For the folder of each other package that is needed, a file of gpuyard's own that takes its place."""


@dataclass(frozen=True)
class GoProgram:
    name: str
    module: str
    version: str
    package: str
    """What to build, or a main file of gpuyard's own."""
    files: dict[str, tuple[str, str]] = field(default_factory=dict)
    """Folders to keep beside the program: a name for each, and the module and path that it comes from."""
    variables: dict[str, str] = field(default_factory=dict)
    """Strings for the linker to set."""
    requires: dict[str, str] = field(default_factory=dict)
    """Versions of the modules that the program's own repository takes from a folder beside it."""
    trimmed: Trimmed | None = None

    @property
    def folder(self) -> str:
        """Its name in the cache, which changes with all that goes into the build."""
        sources = [self.package, *(self.trimmed.replaced.values() if self.trimmed else ())]
        own = [_own_file(name).read_bytes().hex() for name in sources if name.endswith(".go")]
        return f"{self.name}-{digest(astuple(self), _FLAGS, own)}"


def build_missing(programs: Iterable[GoProgram]) -> None:
    """Builds in turn those that the cache lacks, while the later ones' modules are downloaded.

    Go's caches take gigabytes, so the builds share private ones, which go at the end. An interrupted build leaves them
    for the next one to go on with.
    """
    if not (missing := [program for program in programs if not installed(program.folder)]):
        return
    lock = lock_for(_WORK)
    if (free := shutil.disk_usage(cache_dir()).free) < _WORK_BYTES and not (cache_dir() / _WORK).exists():
        cause = f"The sandbox's tools need {_WORK_BYTES / 1e9:g} GB more, and {cache_dir()} has {free / 1e9:.1f} GB."
        raise GpuyardError(cause, "Make room, or set GPUYARD_CACHE to a folder on another disk.")
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        print(f"Waiting for another build in {cache_dir()}", file=sys.stderr)
        lock.acquire()
    downloads = ThreadPoolExecutor(1)
    try:
        builds = [_Build(program) for program in missing if not installed(program.folder)]
        pending = [downloads.submit(build.download) for build in builds]
        for number, (build, download) in enumerate(zip(builds, pending, strict=True), 1):
            program = build.program
            message = f"Building program {number} of {len(builds)}, {program.name}, which takes some minutes"
            install_once(program.folder, message, partial(build.compile, download))
        shutil.rmtree(cache_dir() / _WORK, ignore_errors=True)
    finally:
        downloads.shutdown(cancel_futures=True)
        lock.release()


class _Build:
    """One program's build, in a module of its own: in a shared one, each would lift the others' libraries."""

    def __init__(self, program: GoProgram) -> None:
        self.program, self._go, self._work = program, _find_go(), cache_dir() / _WORK
        self._root = self._work / program.folder

    def download(self) -> list[str]:
        """Returns the packages that the program imports, each after those that it imports itself."""
        program = self.program
        shutil.rmtree(self._root, ignore_errors=True)
        self._root.mkdir(parents=True)
        required = {program.module: program.version} | program.requires
        lines = ["module sandbox", f"go {_GO}", *(f"require {name} {version}" for name, version in required.items())]
        (self._root / "go.mod").write_text("\n".join([*lines, ""]))
        if program.package.endswith(".go"):
            shutil.copy(_own_file(program.package), self._root)
        if program.trimmed:
            self._trim(program.trimmed)
        template = "{{if and .DepOnly (not .Standard)}}{{.ImportPath}}{{end}}"
        return self._run("list", "-deps", "-f", template, program.package).split()

    def compile(self, download: Future[list[str]], target: Path) -> None:
        while not wait([download], timeout=10).done:
            report(f"downloaded {len(list(self._work.glob('modules/cache/download/**/*.zip')))} Go modules")
        program, packages = self.program, download.result()
        # Until it ends, `go build` keeps a second copy of all that it has compiled.
        for start in range(0, len(packages) - _BATCH, _BATCH):
            report(f"compiled {start:,} of {len(packages):,} packages")
            self._run("build", *_FLAGS, *packages[start : start + _BATCH])
        report(f"compiling the last of {len(packages):,} packages, and linking")
        linker = " ".join(["-s", "-w", *(f"-X {name}={value}" for name, value in program.variables.items())])
        self._run("build", *_FLAGS, f"-ldflags={linker}", "-o", str(target / program.name), program.package)
        for name, (module, path) in program.files.items():
            source = self._source(module) / path
            _copy(source.rglob("*"), source, target / name)

    def _trim(self, trimmed: Trimmed) -> None:
        source, copy = self._source(trimmed.module), self._root / "trimmed"
        kept = [file for folder in trimmed.kept for file in (source / folder).iterdir()]
        _copy([source / "go.mod", *kept], source, copy)
        for folder, name in trimmed.replaced.items():
            _copy([_own_file(name)], _own_file(name).parent, copy / folder)
        self._run("mod", "edit", f"-replace={trimmed.module}=./{copy.name}")

    def _source(self, module: str) -> Path:
        return Path(json.loads(self._run("mod", "download", "-json", module))["Dir"])

    def _run(self, *args: str) -> str:
        env = {
            "CGO_ENABLED": "0",
            "GOFLAGS": "-mod=mod -modcacherw -buildvcs=false",
            "GOWORK": "off",
            "GOGC": "400",  # the compiler collects its garbage less often
            "GOTMPDIR": str(self._root),
            "GOCACHE": str(self._work / "objects"),
            "GOMODCACHE": str(self._work / "modules"),
            "GOPATH": str(self._work / "path"),
        }
        done = capture([self._go, *args], cwd=self._root, env=env)
        if done.returncode:
            advice = f"Run this again to go on where it stopped, or delete {self._work} to free its space."
            raise GpuyardError(f"Cannot build {self.program.name}:\n{(done.stderr or done.stdout)[-2000:]}\n{advice}")
        return done.stdout


def _find_go() -> str:
    """Returns the user's own Go if it is new enough, and otherwise conda-forge's."""
    if (go := shutil.which("go")) and release_of(capture([go, "version"]).stdout) >= _GO:
        return go
    return str(conda_prefix("go", f"go-nocgo={_GO}") / "bin" / "go")


def _copy(paths: Iterable[Path], source: Path, target: Path) -> None:
    """Copies files without their modes, since a module's are read-only."""
    for file in filter(Path.is_file, paths):
        (copy := target / file.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(file.read_bytes())


def _own_file(name: str) -> Path:
    return Path(__file__).with_name(name)
