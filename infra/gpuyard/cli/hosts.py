"""`gpuyard hosts`."""

import getpass
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from gpuyard.cli import group
from gpuyard.cli.common import Json
from gpuyard.group import logs as group_logs
from gpuyard.group import probe as group_probe
from gpuyard.group.member import Line, on_all, select
from gpuyard.group.ranks import MASTER_PORT
from gpuyard.hosts import launch as launching
from gpuyard.hosts.hostfile import read_hostfile
from gpuyard.hosts.ssh import Access, Machine

app = typer.Typer()
hosts = typer.Typer(name="hosts", help="The same fan-out on plain machines over SSH.", no_args_is_help=True)
app.add_typer(hosts)


def _word(value: str | None) -> str | None:
    if value is not None and not re.fullmatch(r"[A-Za-z0-9][-\w.]*", value, re.ASCII):
        raise typer.BadParameter("use letters, digits, '-', '_' and '.'")
    return value


Hostfile = Annotated[Path, typer.Option("--hostfile", "-H", help="One [user@]host[:port] [slots=N] a line.")]
Container = Annotated[str | None, typer.Option(callback=_word, help="Work inside this Docker container.")]
SshOptions = Annotated[list[str] | None, typer.Option("--ssh-option", "-o", help="As for ssh -o. Can be repeated.")]
AskPassword = Annotated[bool, typer.Option("--ask-password", help="Prompt for one password. It is never stored.")]
AcceptNew = Annotated[bool, typer.Option("--accept-new", help="Trust, and remember, host keys not seen before.")]
Name = Annotated[str, typer.Option(callback=_word, help="The launch's name, to run several.")]

_HOSTFILE = Path("hostfile")


def _machines(context: typer.Context) -> list[Machine]:
    """From the options that every command here has."""
    given = context.params
    listed = read_hostfile(Path(given["hostfile"]))
    password = getpass.getpass("SSH password: ") if given["ask_password"] else None
    container = given["container"] if context.info_name != "start" else None
    access = Access(given["ssh"] or (), password, given["accept_new"], container, given.get("name", "job"))
    return select([Machine(host, rank, access) for rank, host in enumerate(listed)], given.get("rank") or [])


@hosts.command("exec")
def exec_(
    context: typer.Context,
    command: group.Command = None,
    script: group.Script = None,
    rank: group.Ranks = None,
    timeout: group.Timeout = None,
    as_json: Json = False,
    hostfile: Hostfile = _HOSTFILE,
    container: Container = None,
    ssh: SshOptions = None,
    ask_password: AskPassword = False,
    accept_new: AcceptNew = False,
    _all: Annotated[bool, typer.Option("--all", help="On every machine, which is the default.")] = False,
) -> None:
    """Run a command or script on every machine at once."""
    argv, machines = group.argv_of(command, script), _machines(context)
    group.print_results(machines, on_all(machines, lambda each: each.run(argv, timeout)), as_json)


@hosts.command()
def launch(
    context: typer.Context,
    command: group.Command = None,
    script: group.Script = None,
    name: Name = "job",
    port: Annotated[int, typer.Option(min=1, max=65535, help="MASTER_PORT.")] = MASTER_PORT,
    as_json: Json = False,
    hostfile: Hostfile = _HOSTFILE,
    container: Container = None,
    ssh: SshOptions = None,
    ask_password: AskPassword = False,
    accept_new: AcceptNew = False,
) -> None:
    """Start a command on every machine, with a torch-job's rank variables. It survives a disconnect."""
    argv, machines = group.argv_of(command, script), _machines(context)
    group.print_results(machines, launching.launch(machines, argv, port), as_json)


@hosts.command()
def logs(
    context: typer.Context,
    name: Name = "job",
    follow: group.Follow = False,
    rank: group.Ranks = None,
    tail: group.Tail = None,
    save: group.Save = None,
    odd: group.Odd = False,
    hostfile: Hostfile = _HOSTFILE,
    container: Container = None,
    ssh: SshOptions = None,
    ask_password: AskPassword = False,
    accept_new: AcceptNew = False,
) -> None:
    """Show a launch's logs, merged."""
    machines = _machines(context)
    group.print_lines(_followed(machines, tail) if follow else group_logs.merged(machines, tail), save, odd)


@hosts.command()
def stop(
    context: typer.Context,
    name: Name = "job",
    as_json: Json = False,
    hostfile: Hostfile = _HOSTFILE,
    container: Container = None,
    ssh: SshOptions = None,
    ask_password: AskPassword = False,
    accept_new: AcceptNew = False,
) -> None:
    """End what launch started, and nothing else."""
    machines = _machines(context)
    group.print_results(machines, launching.stop(machines), as_json)


@hosts.command()
def probe(
    context: typer.Context,
    python: group.Python = "python3",
    port: Annotated[int, typer.Option(min=1024, max=60000, help="The first of one port per rank.")] = group_probe.PORT,
    as_json: Json = False,
    hostfile: Hostfile = _HOSTFILE,
    container: Container = None,
    ssh: SshOptions = None,
    ask_password: AskPassword = False,
    accept_new: AcceptNew = False,
) -> None:
    """Check that the machines match and reach each other, and measure all-reduce."""
    group.print_probe(group_probe.probe(_machines(context), python, port), as_json)


@hosts.command()
def start(
    context: typer.Context,
    container: Annotated[str, typer.Option(callback=_word, help="The container's name.")],
    image: Annotated[str, typer.Option(help="Its image.")],
    options: Annotated[list[str] | None, typer.Argument(help="After --: more options for docker run.")] = None,
    as_json: Json = False,
    hostfile: Hostfile = _HOSTFILE,
    ssh: SshOptions = None,
    ask_password: AskPassword = False,
    accept_new: AcceptNew = False,
) -> None:
    """Start a named Docker container on every machine, for the other commands' --container."""
    machines = _machines(context)
    group.print_results(machines, launching.start_container(machines, container, image, options or []), as_json)


def _followed(machines: list[Machine], tail: int | None) -> Iterator[Line]:
    follower = group_logs.Follower()
    for machine in machines:
        follower.add(machine.name, machine, tail)
    while follower.active:
        yield from follower.drain(0.5)
