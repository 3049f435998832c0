"""Never edit a fixture: each holds what a release gave its users. tests/fixtures/save_names.py adds one."""

import json
import re

import pytest

from tests.fixtures.save_names import names_in
from tests.support import FIXTURES

ADDED = re.compile(r"\.(exposed|authority|guard)$|gpuyard-(teams|runs|cpu|helpers|ledger|history)\b|NamespacePatch")
"""What is in the URNs of the objects that an upgrade adds."""


@pytest.mark.parametrize("folder", sorted(FIXTURES.glob("names-*")), ids=lambda folder: folder.name)
def test_every_urn_name_and_run_hash_is_as_released(folder):
    released, now = json.loads((folder / "names.json").read_text()), names_in(folder)
    assert now.keys() == released.keys()
    for stack, names in released.items():
        added = {urn for urn in now[stack].keys() - names.keys() if ADDED.search(urn)}
        assert {urn: each for urn, each in now[stack].items() if urn not in added} == names, stack
