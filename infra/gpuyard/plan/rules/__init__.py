"""The rules. Each module here declares its `Rule`s and a `check(plan)`, and is found by being in this folder."""

import importlib
import os
from collections.abc import Iterator
from functools import cache
from types import ModuleType

from gpuyard.findings import Finding
from gpuyard.plan.model import Plan


@cache
def modules() -> list[ModuleType]:
    names = sorted(file[:-3] for file in os.listdir(__path__[0]) if file.endswith(".py") and file[0].isalpha())
    return [importlib.import_module(f"{__name__}.{name}") for name in names]


def findings(plan: Plan) -> Iterator[Finding]:
    for module in modules():
        yield from module.check(plan)
