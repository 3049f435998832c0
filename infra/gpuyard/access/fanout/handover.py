"""Hands a command the list of all machines, in a file of its own on the machine where it runs."""

import shlex
from collections.abc import Callable, Sequence

from gpuyard.access.fanout.member import Result, on_all
from gpuyard.access.fanout.slots import ASK, PATIENCE, ask, count_slots
from gpuyard.access.fanout.ssh import WAITING, Connection, SshMember
from gpuyard.base.errors import GpuyardError

# The command replaces this shell, and a separate process removes the file after it. A shell that stayed to do so
# would have the command in its own command line, where `pkill -f` finds it, and would leave the file if killed.
# A full disk stops only a command that names the file. Any other may be the one that frees the disk.
_WITH_FILE = """\
if GPUYARD_HOSTFILE=$(mktemp "${TMPDIR:-/tmp}/gpuyard-hostfile.XXXXXXXX" 2>/dev/null) &&
  GPUYARD_LAUNCH= sh -c '{ trap "" HUP TERM; while kill -0 "$1"; do sleep 1; done; rm -f "$2"; } &' \\
    sh $$ "$GPUYARD_HOSTFILE" </dev/null >/dev/null 2>&1 &&
  printf '%s\\n' "$1" > "$GPUYARD_HOSTFILE"
then export GPUYARD_HOSTFILE
else unset GPUYARD_HOSTFILE; echo "gpuyard: cannot write to ${TMPDIR:-/tmp}, so GPUYARD_HOSTFILE is not set" >&2
  case "$*" in *GPUYARD_HOSTFILE*) exit 1 ;; esac
fi
export GPUYARD_RANK="$2" GPUYARD_HOSTS="$3"
shift 3
exec "$@"
"""
# Counts, waits for the hostfile that all the counts make, and goes on. A second login would double the time.
_COUNT_FIRST = f"""\
({ASK}) </dev/null
echo '{WAITING}'
set -- "$(cat)" "$@"
[ -n "$1" ] || exit 1
exec </dev/null
{_WITH_FILE}"""


class Handover:
    """All machines of a hostfile, each with its slots. Making one asks the machines that have no `slots=`."""

    def __init__(self, machines: Sequence[SshMember], asking: Callable[[SshMember], Result] = ask) -> None:
        self.machines = machines
        self.slots = dict(zip(machines, count_slots(machines, asking), strict=True))
        # A launcher stops at a count that is no number. With a guess it would use only some of the devices.
        self.hostfile = "\n".join(
            f"{each.address} slots={'unknown' if slots.doubt else slots.count}" for each, slots in self.slots.items()
        )

    def warnings(self, chosen: Sequence[SshMember]) -> list[str]:
        """Names the counts that are unknown. A chosen machine that cannot be entered says so in its own result."""
        return [
            f"Cannot count the devices of rank {each.name} ({each.address}), so its slots are unknown. "
            f"Give it slots=N in the hostfile. The cause: {slots.doubt}"
            for each, slots in self.slots.items()
            if slots.doubt and not (slots.refusal and each in chosen)
        ]

    def require_counts(self) -> None:
        """Raises GpuyardError if a machine answered, and its devices still could not be counted."""
        if unknown := self.warnings(self.machines):
            raise GpuyardError("\n".join(unknown), "Nothing was started.")

    def wrap(self, machine: SshMember, argv: Sequence[str]) -> list[str]:
        """Returns a command that runs `argv` with the hostfile and the variables."""
        return ["sh", "-c", _WITH_FILE, "gpuyard", self.hostfile, *_place(machine, self.machines), *argv]


def run(
    machines: Sequence[SshMember],
    chosen: Sequence[SshMember],
    argv: Sequence[str],
    timeout: float | None,
    warn: Callable[[str], None],
) -> list[Result]:
    """Runs a command on the chosen machines, with a hostfile of all. One that refuses a login is not tried again."""
    # As with ssh itself, the first word may be one that only a shell knows, such as `ulimit`.
    direct = machines[0].access.container or argv[0] == "bash"
    command = argv if direct else ["bash", "--norc", "-c", "--", shlex.join(argv)]
    patience = min(timeout or PATIENCE, PATIENCE)
    waiting: dict[SshMember, Connection | None] = {}

    def count(machine: SshMember) -> Result:
        if machine not in chosen:
            return ask(machine, patience)
        counting = ["sh", "-c", _COUNT_FIRST, "gpuyard", *_place(machine, machines), *command]
        answer, waiting[machine] = machine.begin(counting, patience)
        return answer

    def go_on(machine: SshMember) -> Result:
        if connection := waiting.get(machine):
            return machine.finish(connection, handover.hostfile, timeout)
        return handover.slots[machine].refusal or machine.run(handover.wrap(machine, command), timeout)

    handover = Handover(machines, count)
    for warning in handover.warnings(chosen):
        warn(warning)
    return on_all(chosen, go_on)


def _place(machine: SshMember, machines: Sequence[SshMember]) -> list[str]:
    return [machine.name, ",".join(each.address for each in machines)]
