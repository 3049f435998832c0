"""How many processes to start on each machine: its `slots=`, or else one for each GPU or NPU."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from gpuyard.access.fanout import ascend, nvidia
from gpuyard.access.fanout.member import Result, on_all
from gpuyard.access.fanout.reading import NOT_INSTALLED, failure
from gpuyard.access.fanout.ssh import NO_ANSWER, SshMember

PATIENCE = 25
# It needs no Python on the machine. A tool hangs when its driver does, so each has a time limit.
ASK = """\
PATH=$PATH:/usr/local/sbin:/usr/local/bin
limit=$(command -v timeout >/dev/null && echo timeout 10)
for tool in 'nvidia-smi -L' 'npu-smi info'; do
  echo "gpuyard: start"; code=127
  if command -v ${tool% *} >/dev/null; then $limit $tool 2>&1; code=$?; [ $code != 127 ] || code=126; fi
  printf '\\ngpuyard: exit %s\\n' $code
done"""


@dataclass(frozen=True)
class Slots:
    count: int = 1
    doubt: str | None = None
    """Why the count may be wrong."""
    refusal: Result | None = None
    """What the machine answered, if it could not be entered at all."""


def ask(machine: SshMember, patience: float = PATIENCE) -> Result:
    return machine.run(["sh", "-c", ASK], patience)


def count_slots(machines: Sequence[SshMember], asking: Callable[[SshMember], Result] = ask) -> list[Slots]:
    """Returns the slots of each machine. It asks only those that have no `slots=`."""
    asked = [each for each in machines if not each.host.slots]
    answers = dict(zip(asked, on_all(asked, asking), strict=True))
    return [Slots(each.host.slots) if each.host.slots else _read(answers[each]) for each in machines]


def _read(answer: Result) -> Slots:
    parts = re.findall(r"gpuyard: start\n(.*?)\ngpuyard: exit (\d+)\n", answer.output, re.DOTALL)
    if len(parts) != 2:
        slow = answer.output.startswith(NO_ANSWER)
        return Slots(doubt=answer.output.strip().partition("\n")[0] or "no answer", refusal=None if slow else answer)
    gpus, npus = (Result(int(code), output) for output, code in parts)
    tools = [("nvidia-smi", gpus, nvidia.count_gpus(gpus.output)), ("npu-smi", npus, len(ascend.chips(npus.output)))]
    for name, result, count in tools:
        if count:
            return Slots(count, failure(name, result) if result.code else None)
    return Slots(doubt=next((failure(name, each) for name, each, _ in tools if each.code != NOT_INSTALLED), None))
