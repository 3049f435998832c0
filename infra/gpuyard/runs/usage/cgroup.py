"""Reads a container's CPU and memory from lines of its cgroup's files, of version 1 or 2."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Counters:
    clock: float | None = None
    """The node's uptime in seconds. With it, the time that an answer travels does not change a rate."""
    cpu_seconds: float | None = None
    memory: int | None = None
    """The working set, as `kubectl top` has it: all memory but the file cache that is not in use."""

    def cores_since(self, earlier: "Counters") -> float | None:
        """Returns how many cores were busy on average, or None if that cannot be told, as after a restart."""
        if self.clock is None or earlier.clock is None or self.cpu_seconds is None or earlier.cpu_seconds is None:
            return None
        used, passed = self.cpu_seconds - earlier.cpu_seconds, self.clock - earlier.clock
        return used / passed if passed > 0 and used >= 0 else None


def read_counters(text: str) -> Counters:
    """Reads lines that each have a file's name, and then a line of that file."""

    def number(start: str, unit: float = 1) -> float | None:
        match = re.search(rf"^{re.escape(start)} (\d{{1,20}}(?:\.\d+)?)( |$)", text, re.MULTILINE)
        return float(match[1]) * unit if match else None

    if "cpu.stat " in text or "memory.current " in text:
        cpu, held = number("cpu.stat usage_usec", 1e-6), number("memory.current")
        cache = number("memory.stat inactive_file")
    else:
        cpu, held = number("cpuacct.usage", 1e-9), number("memory.usage_in_bytes")
        cache = number("memory.stat total_inactive_file")
    return Counters(number("uptime"), cpu, None if held is None else max(int(held - (cache or 0)), 0))
