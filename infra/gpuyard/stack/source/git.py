"""Asks the git command which files it would track, and which a list of .gitignore lines matches."""

import contextlib
import logging
import os
import re
import shlex
import subprocess
import tempfile
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from gpuyard.base.text import decode
from gpuyard.stack.source.folder import Unsendable

MAX_CPU_SECONDS = 5

_log = logging.getLogger(__name__)
# A hook sets these for its own repository, which need not be the folder's.
_OF_ANOTHER_REPOSITORY = re.compile(r"GIT_(DIR|COMMON_DIR|WORK_TREE|INDEX_FILE|PREFIX|OBJECT_DIRECTORY|\w+_PATHSPECS)")


def repository_of(folder: Path) -> Path | None:
    """Returns the top folder of the repository that a folder is in."""
    if not any(os.path.lexists(each / ".git") for each in (folder, *folder.parents)):
        return None
    try:
        return Path(_git(folder, "rev-parse", "--show-toplevel").removesuffix("\n"))
    except Unsendable as error:
        if "not a git repository (or any" in str(error):
            return None
        raise


class WorkTree:
    """A repository, or a folder that git is to read as if `git init` had just run in it."""

    def __init__(self, top: Path, is_repository: bool) -> None:
        self.top, self._is_repository = top, is_repository

    def files(self, prefix: str, lines: Sequence[str]) -> list[str]:
        """Returns what git tracks or would add below `prefix`, which is empty or ends in a slash.

        `lines` override the ignore files, as if they stood in that folder. A repository inside is one entry.
        """
        patterns = [_moved(line, prefix) for line in lines]
        if any(line.startswith("!") for line in lines) and self.ignores(prefix):
            # Git does not look into a folder that it ignores, so the way there is opened, and nothing else.
            above = [prefix[: slash.end()] for slash in re.finditer("/", prefix)]
            patterns[:0] = [*(f"!/{escaped(each)}" for each in above), f"/{escaped(prefix)}*"]
        options = ["-z", "--cached", "--others", "--exclude-standard", *(f"--exclude={each}" for each in patterns)]
        listed = self._git("--literal-pathspecs", "ls-files", *options, "--", prefix or ".").split("\0")
        return [name[len(prefix) :].rstrip("/") for name in listed if name.startswith(prefix) and name != prefix]

    def ignores(self, prefix: str) -> bool:
        """Tells whether git ignores a folder as a whole."""
        path = f"./{prefix.rstrip('/')}\0"
        return bool(prefix and self._git("check-ignore", "--no-index", "-z", "--stdin", given=path))

    def _git(self, *args: str, given: str = "") -> str:
        if self._is_repository:
            return _git(self.top, *args, given=given)
        with _empty_repository() as empty:
            return _git(self.top, f"--git-dir={empty}/.git", "--work-tree=.", *args, given=given)


def matched(lines: Sequence[str], paths: Collection[str]) -> set[str]:
    """Returns the paths that a .gitignore of these lines leaves out. They need not exist."""
    if all(line.startswith("!") for line in lines):
        return set()
    with _empty_repository() as empty:
        (file := empty / ".git/lines").write_bytes(os.fsencode("\n".join(lines)))
        options = ["-c", f"core.excludesFile={file}", "check-ignore", "--no-index", "-z", "--stdin"]
        return {each[2:] for each in _git(empty, *options, given="".join(f"./{p}\0" for p in paths)).split("\0")[:-1]}


def copy_git_settings(folder: Path, target: Path) -> None:
    """Writes a git config under which another home lists the same files. It has none of the user's other settings."""
    default = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git/ignore")
    with contextlib.suppress(Unsendable):  # without a working git, reading the code says what is wrong
        for key, unset in {"core.excludesFile": [str(default)], "safe.directory": []}.items():
            for value in _git(folder, "config", "-z", "--type=path", "--get-all", key).split("\0")[:-1] or unset:
                _git(folder, "config", "--file", str(target), "--add", key, value)


def escaped(path: str) -> str:
    """Returns the pattern that matches only this path."""
    return re.sub(r"[\\*?[]| $", r"\\\g<0>", path)


def _moved(line: str, prefix: str) -> str:
    """Returns the line that means at the top what `line` means in the folder `prefix`."""
    pattern = line.removeprefix("!")
    below = pattern.removeprefix("/") if "/" in pattern.rstrip("/") else f"**/{pattern}"
    return f"{'!' * line.startswith('!')}/{escaped(prefix)}{below}"


@contextlib.contextmanager
def _empty_repository() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="gpuyard-git-") as folder:
        _git(Path(folder), "init", "--quiet", "--template=")
        yield Path(folder)


def _git(folder: Path, *args: str, given: str = "") -> str:
    """Returns git's output, in which names are spelled as `os` spells them."""
    argv = ["git", "-c", "core.fsmonitor=false", *args]
    env = {name: value for name, value in os.environ.items() if not _OF_ANOTHER_REPOSITORY.fullmatch(name)}
    env |= {"LC_ALL": "C", "GIT_FLUSH": "0"}
    _log.debug("running %s", shlex.join(argv))
    with tempfile.TemporaryFile() as source:
        source.write(os.fsencode(given))
        source.seek(0)
        try:
            process = subprocess.Popen(
                argv, cwd=folder, env=env, stdin=source, stdout=subprocess.PIPE, stderr=subprocess.PIPE
            )
        except FileNotFoundError:
            raise Unsendable("needs git to say which of its files to send, and git is missing", "install git") from None
    with process:
        try:
            output, errors = _output_of(process)
        finally:
            process.kill()
    said = " ".join(decode(errors).split())
    if process.returncode not in (0, 1):  # 1 means that nothing was found
        raise Unsendable(f"cannot be listed, since git says: {said}", "mend that, so that git status works there")
    if closed := re.search(r"could not open directory '(.*)': (.*)", decode(errors)):
        problem = f"cannot be read: {closed[2]}: {closed[1][:200]}"
        raise Unsendable(problem, "make that folder readable, or put it in .gitignore or code.exclude")
    return os.fsdecode(output)


def _output_of(process: "subprocess.Popen[bytes]") -> tuple[bytes, bytes]:
    """Waits for git as long as it waits for a slow disk, but not as long as some patterns take to match."""
    while True:
        with contextlib.suppress(subprocess.TimeoutExpired):
            return process.communicate(timeout=1)
        import psutil  # slow to load, and git is nearly always done by now

        with contextlib.suppress(psutil.Error):
            if psutil.Process(process.pid).cpu_times().user > MAX_CPU_SECONDS:
                raise Unsendable(
                    f"takes git more than {MAX_CPU_SECONDS} seconds of computing to list",
                    "in .gitignore and code.exclude, simplify any line with many *, and list any folder of data",
                )
