"""The shapes that Compute Engine allows for a custom machine type."""

from dataclasses import dataclass

from gpuyard.base.units import MIB
from gpuyard.stack.model.hardware import Machine

MEMORY_STEP_MIB = 256


@dataclass(frozen=True)
class Shapes:
    cpus: tuple[int, ...]
    least_mib: int
    most_mib: int
    """Both are per vCPU."""
    extends: bool = True
    """Whether a name that ends in `-ext` may have more."""


SHAPES = {
    "e2": Shapes(tuple(range(2, 33, 2)), 512, 8192, extends=False),
    "n1": Shapes((1, *range(2, 97, 2)), 922, 6656),
    "n2": Shapes((*range(2, 33, 2), *range(36, 129, 4)), 512, 8192),
    "n2d": Shapes((2, 4, 8, *range(16, 97, 16)), 512, 8192),
}


def nearest_shape(machine: Machine) -> str:
    """Returns the machine's own name if its shape is allowed, and else that of the nearest shape that is."""
    shapes = SHAPES.get(machine.series)
    if not shapes or "custom-" not in machine.name:
        return machine.name
    cpus = next((count for count in shapes.cpus if count >= machine.cpus), shapes.cpus[-1])
    mib = -(-max(machine.memory // MIB, cpus * shapes.least_mib) // MEMORY_STEP_MIB) * MEMORY_STEP_MIB
    mib = mib if shapes.extends else min(mib, cpus * shapes.most_mib)
    extended = shapes.extends and (mib > cpus * shapes.most_mib or machine.name.endswith("-ext"))
    return f"{machine.name.partition('custom-')[0]}custom-{cpus}-{mib}{'-ext' if extended else ''}"
