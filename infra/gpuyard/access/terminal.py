"""The user's terminal, or standard input, attached to a command in a pod."""

import contextlib
import json
import os
import shutil
import sys
import termios
import tty
from collections.abc import Iterator, Sequence

from gpuyard.access.fanout.member import UNREACHED
from gpuyard.access.pods import PodMember
from gpuyard.clients.kube import Unreachable
from gpuyard.clients.pod_streams import Channel


def attach(member: PodMember, argv: Sequence[str]) -> int:
    """Runs a command on this terminal, and returns its exit code."""
    interactive = sys.stdin.isatty() and sys.stdout.isatty()
    command, inputs, size = member.execute(argv, stdin=True, tty=interactive), [0], os.terminal_size((0, 0))
    with contextlib.closing(command), _raw_terminal() if interactive else contextlib.nullcontext():
        while not command.ended:
            ready = command.wait(0.1, *inputs)
            with contextlib.suppress(Unreachable):  # the command may have ended without reading
                if interactive and size != (size := shutil.get_terminal_size()):
                    command.send(json.dumps({"Width": size.columns, "Height": size.lines}).encode(), Channel.RESIZE)
                if 0 in ready and (typed := os.read(0, 65536)):
                    command.send(typed)
                elif 0 in ready:
                    inputs = []
                    command.close_input()
            while not command.ended and command.wait(0):
                channel, data = command.receive()
                out = sys.stderr if channel == Channel.STDERR else sys.stdout
                out.buffer.write(data)
                out.buffer.flush()
                if interactive:  # so that Ctrl-C still gets through to a command that never stops printing
                    break
    if command.exit_code is None:
        print(command.failure, file=sys.stderr)
    return UNREACHED if command.exit_code is None else command.exit_code


@contextlib.contextmanager
def _raw_terminal() -> Iterator[None]:
    before = termios.tcgetattr(0)
    tty.setraw(0, termios.TCSANOW)  # the default would drop what was typed while it connected
    try:
        yield
    finally:
        termios.tcsetattr(0, termios.TCSADRAIN, before)
