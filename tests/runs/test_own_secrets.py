"""What `submit --secret` refuses, and that no refusal shows a value."""

import json
import re

import pytest

from gpuyard.base.errors import GpuyardError
from gpuyard.clients.kube import KubeError
from gpuyard.kinds import objects_of
from gpuyard.runs import own_secrets
from gpuyard.runs.overrides import Overrides
from tests.check.cases import W
from tests.check.cases.teams import MANUAL
from tests.runs.test_proposals import TOKEN, proposed

WORD = "SWORDFISH"
BASE64 = "c3dvcmRmaXNo"


@pytest.fixture(autouse=True)
def variables(monkeypatch):
    values = {"A": TOKEN, "B": WORD, "EMPTY": "", "BINARY": f"{TOKEN}\udcff", "HUGE": TOKEN * 4000, "RANK": TOKEN}
    for name, value in values.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("UNSET", raising=False)


@pytest.mark.parametrize(
    ("name", "others", "said"),
    [
        ("UNSET", {}, "--secret UNSET: that variable is not set"),
        ("EMPTY", {}, "is empty"),
        (f"A={TOKEN}", {}, "takes a name, and no value"),
        (f"{BASE64}==", {}, "takes a name, and no value"),
        (TOKEN, {}, "with no $"),
        (WORD, {}, "with no $"),
        (BASE64, {}, "with no $"),
        ("", {}, "with no $"),
        ("BINARY", {}, "must be UTF-8"),
        ("HUGE", {}, "at most 128 kB"),
        ("RANK", {}, "cannot be a secret"),
        ("GPUYARD_RUN_ID", {}, "cannot be a secret"),
        ("B", {"env": ["B=1"]}, "also set in the open"),
        ("B", {"sweep": ["B=1,2"]}, "also set in the open"),
        ("B", {"keys": ["head.env.B=1"]}, "also set in the open"),
        ("B", {"keys": ["env={B: x}"]}, "also set in the open"),
        ("B", {"args": ["--word", WORD]}, "also in another option"),
        ("B", {"env": [WORD]}, "also in another option"),
    ],
)
def test_refused(name, others, said):
    with pytest.raises(GpuyardError, match=re.escape(said)) as refusal:
        Overrides.parse(**dict.fromkeys(("keys", "env", "args", "sweep"), ()) | others, secrets=[name])
    assert [each for each in (TOKEN, WORD, BASE64) if each in str(refusal.value)] == []


@pytest.mark.parametrize("options", [{"env": [f"HF_TOKEN={TOKEN}"]}, {"sweep": [f"HF_TOKEN=,{TOKEN}"]}])
def test_a_credential_in_the_open_is_sent_to_the_option(options):
    with pytest.raises(GpuyardError, match="--secret HF_TOKEN") as refusal:
        proposed(MANUAL, **options)
    assert "pulumi" not in str(refusal.value)


def test_it_takes_the_place_of_the_template_s_variable():
    made = proposed(MANUAL | {W + "env.A": "plain"})
    bodies = [each.body for each in objects_of(made.plan.cluster, own_secrets.with_secrets(made.workload, ["A"])).parts]
    own_secrets.point_at("mine", bodies)
    (job,) = (each for each in bodies if each["kind"] == "Job")
    found = [each for each in job["spec"]["template"]["spec"]["containers"][0]["env"] if each["name"] == "A"]
    assert found == [{"name": "A", "valueFrom": {"secretKeyRef": {"name": "mine", "key": "A"}}}]


def test_a_cluster_that_quotes_what_it_refuses_is_not_repeated():
    class Quoting:
        def create(self, plural, body):
            if plural == "secrets":
                raise KubeError(400, f"denied: {json.dumps(body['data'])}, which holds {TOKEN}")
            return body | {"metadata": body["metadata"] | {"uid": "1"}}

    with pytest.raises(GpuyardError, match=re.escape('denied: {"A": "..."}, which holds ...')):
        own_secrets.send(Quoting(), {"name": "mine"}, ["A"])
