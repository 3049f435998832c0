"""A machine reached with OpenSSH's own client, so that the user's config, keys, agent and known hosts all apply."""

import logging
import os
import selectors
import shlex
import shutil
import subprocess
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpuyard.access.fanout.engine import inside
from gpuyard.access.fanout.hostfile import Host
from gpuyard.access.fanout.member import UNREACHED, LogLine, Result, clipped
from gpuyard.base.errors import GpuyardError
from gpuyard.base.text import decode

RUNS = ".gpuyard/runs"
"""Under the home folder on each machine."""
DEFAULT_LAUNCH = "job"
NO_ANSWER = "no answer within"
WAITING = "gpuyard: waiting"
"""The line with which a command asks for its input; see `SshMember.begin`."""
_CONNECT_SECONDS = 10
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Access:
    options: Sequence[str] = ()
    """For `ssh -o`."""
    password: str | None = None
    accept_new: bool = False
    container: str | None = None
    run: str = DEFAULT_LAUNCH
    """The name of the launch whose log is read."""


Connection = subprocess.Popen[bytes]


class SshMember:
    def __init__(self, host: Host, rank: int, access: Access) -> None:
        self.host, self.rank, self.access = host, rank, access
        self.name, self.address = str(rank), host.address
        self.files = f'"$HOME"/{RUNS}/{access.run}/{rank}'
        """A shell word; the launch's files are this with `.log`, `.id` and `.exit`."""

    def run(self, argv: Sequence[str], timeout: float | None) -> Result:
        return self.finish(self._start(argv, subprocess.STDOUT), None, timeout)

    def begin(self, argv: Sequence[str], timeout: float) -> tuple[Result, Connection | None]:
        """Runs a command until it prints `WAITING`. Returns its output so far, and its connection if it does wait."""
        ssh, output, deadline = self._start(argv, subprocess.STDOUT, stdin=True), b"", time.monotonic() + timeout
        assert ssh.stdout
        with selectors.DefaultSelector() as selector:
            selector.register(ssh.stdout, selectors.EVENT_READ)
            while f"{WAITING}\n".encode() not in output:
                if not selector.select(deadline - time.monotonic()):
                    with ssh:
                        ssh.kill()
                    return Result(UNREACHED, f"{NO_ANSWER} {timeout:g} s\n"), None
                if not (more := os.read(ssh.stdout.fileno(), 65536)):
                    ssh.communicate()
                    return Result(ssh.returncode, self._explained(ssh.returncode, clipped(output))), None
                output += more
        return Result(0, clipped(output)), ssh

    def finish(self, ssh: Connection, text: str | None, timeout: float | None) -> Result:
        """Gives a command its input, if it waits for one, and returns the rest of its output."""
        with ssh:
            try:
                output = ssh.communicate(text.encode() if text else None, timeout)[0]
            except subprocess.TimeoutExpired:
                ssh.kill()
                return Result(UNREACHED, f"{NO_ANSWER} {timeout:g} s\n")
        return Result(ssh.returncode, self._explained(ssh.returncode, clipped(output)))

    def lines(self, follow: bool, tail: int | None) -> Iterator[LogLine]:
        """Yields the launch's log. Following ends when the launch does."""
        until_the_end = f'-f --pid="$(cut -d" " -f2 {self.files}.id)"' if follow else ""
        script = f"[ -e {self.files}.log ] || {{ echo 'nothing was launched here' >&2; exit 1; }}\n"
        script += f"exec tail -n {'+1' if tail is None else tail} {until_the_end} {self.files}.log"
        with self._start(["sh", "-c", script], subprocess.PIPE) as ssh:
            assert ssh.stdout and ssh.stderr
            try:
                while raw := ssh.stdout.readline(65536):
                    when, _, text = decode(raw).rstrip("\n").partition(" ")
                    yield LogLine(when, self.name, text)
                if ssh.wait():
                    raise GpuyardError(self._explained(ssh.returncode, clipped(ssh.stderr.read())).strip())
            finally:
                ssh.kill()

    def command(self, argv: Sequence[str], stdin: bool = False) -> list[str]:
        if not shutil.which("ssh"):
            raise GpuyardError("gpuyard hosts needs OpenSSH's ssh on PATH.")
        access, host = self.access, self.host
        options = [
            f"StrictHostKeyChecking={'accept-new' if access.accept_new else 'yes'}",
            *access.options,
            f"ConnectTimeout={_CONNECT_SECONDS}",
            "ServerAliveInterval=10",
            "LogLevel=ERROR",
            "NumberOfPasswordPrompts=1" if access.password else "BatchMode=yes",
        ]
        login = [*(["-l", host.user] if host.user else []), *(["-p", str(host.port)] if host.port else [])]
        remote = inside(access.container, argv, stdin) if access.container else argv
        line = f"exec {shlex.join(remote)}"  # a login shell that stayed would be found by the command's `pkill -f`
        return ["ssh", "-T", *(f"-o{option}" for option in options), *login, "--", host.address, line]

    def _start(self, argv: Sequence[str], stderr: int, stdin: bool = False) -> Connection:
        _log.debug("ssh to %s, to run %s", self.address, argv[0])
        env = dict(os.environ)
        if self.access.password:  # it passes through ssh's environment, and never a file or a command line
            helper = str(Path(__file__).with_name("askpass.sh"))
            env |= {"SSH_ASKPASS": helper, "SSH_ASKPASS_REQUIRE": "force", "GPUYARD_SSH_PASSWORD": self.access.password}
        source = subprocess.PIPE if stdin else subprocess.DEVNULL
        return subprocess.Popen(self.command(argv, stdin), env=env, stdin=source, stdout=subprocess.PIPE, stderr=stderr)

    def _explained(self, code: int, output: str) -> str:
        if code == UNREACHED and "Host key verification failed" in output and "HAS CHANGED" not in output:
            return f"{output}If this is the first contact and you trust the network, pass --accept-new.\n"
        if code == UNREACHED and "Permission denied" in output:
            return f"{output}Add your key to the machine or to ssh-agent, or pass --ask-password.\n"
        return output
