"""What users stored with a release still opens. Never edit a fixture; tests/fixtures/save_stored.py adds one."""

import base64
import contextlib
import copy
import json
import pickle

import pytest

from gpuyard.access.transfer.archives import Archive
from gpuyard.agent.keeper import Keeper
from gpuyard.migrations.provisions import as_key
from gpuyard.runs.listing import statuses
from gpuyard.runs.records import Records
from gpuyard.stack.resolve.provisions import provisions
from pulumi_gpuyard.kube import code_record
from tests.api_server import ApiServer
from tests.fixtures.save_stored import SECTIONS, typed_names
from tests.support import FIXTURES, checked, edited

STORED = json.loads((FIXTURES / "stored-0.2.0.json").read_text())
PLAN = checked(edited(SECTIONS, {"workloads.large.code": None})).plan()


@pytest.fixture
def api():
    with contextlib.closing(ApiServer()) as server:
        server.objects["configmaps"] = copy.deepcopy(STORED["records"])
        yield server


def test_the_typed_components_keep_their_urns_names_and_hashes():
    assert typed_names("0.2.0") == STORED["typed"]


def test_an_archive_in_a_state_can_still_be_deleted():
    assert isinstance(pickle.loads(base64.b64decode(STORED["archive"]["__provider"])), code_record._Cleaner)
    assert Archive(**json.loads(STORED["archive"]["archive"])).address.endswith(".tar.gz")


def test_a_record_opens_and_what_it_uses_is_still_known(api):
    (sweep,) = Records.of(PLAN, api.kube()).all()
    first, _, last = statuses(api.kube(), [sweep])
    assert (first.phase, first.to_json()["values"], last.phase) == ("succeeded", {"LR": "1"}, "waiting")
    assert sweep.objects(2)[0]["metadata"]["name"] == last.name
    (now,), (then,) = provisions(PLAN).values(), json.loads(STORED["provisions"]["provisions"]).values()
    assert set(map(as_key, sweep.about.uses)) < set(map(as_key, then)) == now.keys()


@pytest.mark.parametrize(
    "damage",
    [{"made.0": "oops"}, {"about": "[" * 2000}, {"format": "9"}, {"closed.0": "oops"}, {"end.0": '{"phase": 1}'}],
    ids=str,
)
def test_a_garbled_record_is_named_and_skipped(api, capsys, damage):
    (record,) = api.objects["configmaps"]
    good = json.loads(json.dumps(record).replace(record["metadata"]["labels"]["gpuyard.io/submission"], "a-0101-bbbbb"))
    record["data"] |= damage
    assert not Keeper(api.kube(), PLAN.cluster.namespace, PLAN.cluster.names.prefix).step()
    assert f"{record['metadata']['name']} is skipped" in capsys.readouterr().out
    api.objects["configmaps"].append(good)
    records = Records.of(PLAN, api.kube())
    assert ([each.name for each in records.all()], [*records.garbled]) == (
        ["a-0101-bbbbb"],
        [record["metadata"]["name"]],
    )
