"""`gpuyard hosts`."""

import functools
import getpass
import inspect
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from gpuyard.access.fanout import containers, handover
from gpuyard.access.fanout import launch as launching
from gpuyard.access.fanout import logs as fanout_logs
from gpuyard.access.fanout import probe as fanout_probe
from gpuyard.access.fanout.hostfile import read_hostfile
from gpuyard.access.fanout.member import LogLine, select
from gpuyard.access.fanout.ssh import DEFAULT_LAUNCH, Access, SshMember
from gpuyard.cli import ranks
from gpuyard.cli.options import Json
from gpuyard.stack.model.ranks import MASTER_PORT

app = typer.Typer()
hosts = typer.Typer(
    name="hosts",
    help="Run commands and jobs on several plain machines over SSH, without Kubernetes.",
    no_args_is_help=True,
)
app.add_typer(hosts)


def _word(value: str | None) -> str | None:
    if value is not None and not re.fullmatch(r"[A-Za-z0-9][-\w.]*", value, re.ASCII):
        raise typer.BadParameter("use letters, digits, '-', '_' and '.'")
    return value


Hostfile = Annotated[
    Path, typer.Option("--hostfile", "-H", help="A file with one machine per line, as in me@10.0.0.1:22 slots=8.")
]
Name = Annotated[
    str, typer.Option(callback=_word, help="The name of the launch. Use different names to run several at once.")
]
Container = Annotated[str | None, typer.Option(callback=_word, help="Work inside this Docker or podman container.")]


@dataclass
class _Hosts:
    """The options that every command here has."""

    hostfile: Hostfile = Path("hostfile")
    ssh: Annotated[
        list[str] | None, typer.Option("--ssh-option", "-o", help="An option to pass to ssh -o. Can be repeated.")
    ] = None
    ask_password: Annotated[
        bool, typer.Option("--ask-password", help="Prompt for the SSH password. It is never stored.")
    ] = False
    accept_new: Annotated[
        bool, typer.Option("--accept-new", help="Accept and save the host keys of machines that SSH does not know yet.")
    ] = False

    def machines(self, container: str | None = None, launch: str = DEFAULT_LAUNCH) -> list[SshMember]:
        listed = read_hostfile(self.hostfile)
        password = getpass.getpass("SSH password: ") if self.ask_password else None
        access = Access(self.ssh or (), password, self.accept_new, container, launch)
        return [SshMember(host, rank, access) for rank, host in enumerate(listed)]


def _on_hosts(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the options of `_Hosts` in place of its first parameter, which then gets them as one."""
    shared, own = (inspect.signature(each).parameters for each in (_Hosts, command))

    @functools.wraps(command)
    def wrapper(**given: Any) -> None:
        command(_Hosts(**{name: given.pop(name) for name in shared}), **given)

    wrapper.__signature__ = inspect.Signature([*list(own.values())[1:], *shared.values()])  # type: ignore[attr-defined]
    wrapper.__annotations__ = command.__annotations__ | _Hosts.__annotations__
    return wrapper


@hosts.command("exec")
@_on_hosts
def exec_(
    where: _Hosts,
    command: ranks.Command = None,
    script: ranks.Script = None,
    rank: ranks.Ranks = None,
    timeout: ranks.Timeout = None,
    container: Container = None,
    as_json: Json = False,
    _all: Annotated[bool, typer.Option("--all", help="Run on every machine. This is the default.")] = False,
) -> None:
    """Run a command or script on every machine at once. On each, the file $GPUYARD_HOSTFILE lists them all."""
    argv, machines = ranks.argv_of(command, script), where.machines(container)
    chosen = select(machines, rank or [])
    ranks.print_results(chosen, handover.run(machines, chosen, argv, timeout, _warn), as_json)


@hosts.command()
@_on_hosts
def launch(
    where: _Hosts,
    command: ranks.Command = None,
    script: ranks.Script = None,
    name: Name = DEFAULT_LAUNCH,
    port: Annotated[
        int, typer.Option(min=1, max=65535, help="The port on which the ranks meet, passed to them as MASTER_PORT.")
    ] = MASTER_PORT,
    container: Container = None,
    as_json: Json = False,
) -> None:
    """Start a command on every machine, with the rank variables of a torch-job. It keeps running if you disconnect."""
    argv, machines = ranks.argv_of(command, script), where.machines(container, name)
    ranks.print_results(machines, launching.launch(handover.Handover(machines), argv, port), as_json)


@hosts.command()
@_on_hosts
def logs(
    where: _Hosts,
    name: Name = DEFAULT_LAUNCH,
    follow: ranks.Follow = False,
    rank: ranks.Ranks = None,
    tail: ranks.Tail = None,
    save: ranks.Save = None,
    odd: ranks.Odd = False,
    container: Container = None,
) -> None:
    """Show the merged logs of a command that hosts launch started."""
    chosen = select(where.machines(container, name), rank or [])
    ranks.print_lines(_followed(chosen, tail) if follow else fanout_logs.merged(chosen, tail), save, odd)


@hosts.command()
@_on_hosts
def stop(where: _Hosts, name: Name = DEFAULT_LAUNCH, container: Container = None, as_json: Json = False) -> None:
    """Stop the processes that hosts launch started. Other processes are left alone."""
    machines = where.machines(container, name)
    ranks.print_results(machines, launching.stop(machines), as_json)


@hosts.command()
@_on_hosts
def probe(
    where: _Hosts,
    python: ranks.Python = "python3",
    port: Annotated[
        int,
        typer.Option(
            min=1024, max=60000, help="The first port to use. Each rank takes one port, counting up from this."
        ),
    ] = fanout_probe.PORT,
    container: Container = None,
    as_json: Json = False,
) -> None:
    """Check that the machines match and reach each other, and measure all-reduce."""
    ranks.print_probe(fanout_probe.probe(where.machines(container), python, port), as_json)


@hosts.command()
@_on_hosts
def start(
    where: _Hosts,
    container: Annotated[str, typer.Option(callback=_word, help="The container's name.")],
    image: Annotated[str, typer.Option(help="The image to run.")],
    options: Annotated[
        list[str] | None, typer.Argument(help="After --: more options for docker run or podman run.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Start a named Docker or podman container on every machine. Other hosts commands take it as --container."""
    machines = where.machines()
    ranks.print_results(machines, containers.start(machines, container, image, options or []), as_json)


@hosts.command()
@_on_hosts
def remove(
    where: _Hosts,
    container: Annotated[str, typer.Option(callback=_word, help="The container's name.")],
    as_json: Json = False,
) -> None:
    """Delete the container that hosts start created. This stops all that runs in it, and deletes its launch logs."""
    machines = where.machines()
    ranks.print_results(machines, containers.remove(machines, container), as_json)


def _warn(warning: str) -> None:
    print(warning, file=sys.stderr)


def _followed(machines: list[SshMember], tail: int | None) -> Iterator[LogLine]:
    follower = fanout_logs.Follower()
    for machine in machines:
        follower.add(machine.name, machine, tail)
    while follower.active:
        yield from follower.drain(0.5)
