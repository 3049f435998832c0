"""Starting a job on every machine so that it survives a disconnect, and stopping exactly that job again."""

import secrets
import shlex
from collections.abc import Sequence

from gpuyard.access.fanout.handover import Handover
from gpuyard.access.fanout.member import Result, on_all
from gpuyard.access.fanout.ssh import SshMember
from gpuyard.stack.model.ranks import rank_variables

_TIMEOUT = 60
# Every process of a launch inherits its id. A process id alone could by now be someone else's, and would miss
# torchrun's workers, which start sessions of their own.
_FIND = """\
ours() {
  [ -s "$files.id" ] && grep -lszx "GPUYARD_LAUNCH=$(cut -d' ' -f1 "$files.id")" /proc/[0-9]*/environ | cut -d/ -f3
}
"""
_KEEP_LOG = """\
files=$1; shift
{ "$@"; echo $? > "$files.exit"; echo "gpuyard: exit code $(cat "$files.exit")"; } 2>&1 |
  while IFS= read -r line || [ -n "$line" ]; do
    now=${EPOCHREALTIME:-$(date +%s.%6N)}
    TZ=UTC printf '%(%FT%T)T.%sZ %s\\n' "${now%[.,]*}" "${now#*[.,]}" "$line"
  done > "$files.log"
"""


def launch(handover: Handover, argv: Sequence[str], port: int) -> list[Result]:
    """Starts on all or on none, since a job with a rank missing only hangs."""
    handover.require_counts()
    machines, idle = handover.machines, 'if [ -n "$(ours)" ]; then echo "still running"; exit 1; fi'
    ready = on_all(machines, lambda each: handover.slots[each].refusal or _script(each, idle))
    if any(result.code for result in ready):
        return [result if result.code else Result(0, "not started, because of the others\n") for result in ready]
    launch_id = secrets.token_hex(8)

    def start(machine: SshMember) -> Result:
        variables = rank_variables(
            len(machines), machine.name, machines[0].address, handover.slots[machine].count, port
        )
        lines = [f"export {name}={shlex.quote(value)}" for name, value in variables.items()]
        keeper = f'bash -c {shlex.quote(_KEEP_LOG)} gpuyard "$files" {shlex.join(handover.wrap(machine, argv))}'
        return _script(
            machine,
            *lines,
            'mkdir -p "${files%/*}" && : > "$files.log" && rm -f "$files.exit" || exit',
            f"GPUYARD_LAUNCH={launch_id} PYTHONUNBUFFERED=1 setsid {keeper} </dev/null >/dev/null 2>&1 &",
            f'echo "{launch_id} $!" > "$files.id"; echo started',
        )

    return on_all(machines, start)


def stop(machines: Sequence[SshMember]) -> list[Result]:
    lines = (
        '[ -n "$(ours)" ] || { echo "not running"; exit; }',
        "kill $(ours) 2>/dev/null",
        'for _ in $(seq 100); do [ -n "$(ours)" ] || break; sleep 0.2; done',
        "kill -9 $(ours) 2>/dev/null; echo stopped",
    )
    return on_all(machines, lambda each: _script(each, *lines))


def _script(machine: SshMember, *lines: str) -> Result:
    return machine.run(["bash", "-c", "\n".join([f"files={machine.files}", _FIND, *lines])], _TIMEOUT)
