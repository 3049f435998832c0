"""The flags that `startParams` may have, against Ray's own command line."""

import json
import subprocess

import pytest

from gpuyard.kinds.ray.start_rules import BOOLEANS, NUMBERS, SWITCHES, TEXTS
from tests.realpods import software

pytestmark = pytest.mark.long
LIST = """
import json
from ray.scripts.scripts import start
kinds = {each.opts[-1][2:]: "switch" if each.is_flag or each.count else each.type.name for each in start.params}
print(json.dumps(kinds))
"""


def test_the_flags_and_their_types_are_ray_s():
    flags = json.loads(subprocess.check_output([software.python() / "bin/python", "-c", LIST]).splitlines()[-1])
    assert flags.keys() == NUMBERS | SWITCHES | BOOLEANS | TEXTS
    for kind, ours in (("integer", NUMBERS), ("switch", SWITCHES), ("boolean", BOOLEANS)):
        assert {flag for flag in flags if flags[flag] == kind} == ours
