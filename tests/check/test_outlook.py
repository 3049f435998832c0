"""`gpus --live`, through Google's client library, against a server that is held to the discovery document."""

import json
import os
import re
import subprocess
import sys
import threading
from urllib.parse import urlsplit

import jsonschema
import pytest

from gpuyard.platforms.gke.catalog.browse import gpu_named
from gpuyard.platforms.gke.catalog.hardware import gpus
from gpuyard.platforms.gke.catalog.wish import wish_for
from gpuyard.platforms.gke.catalog.zones import availability
from tests.check.live_google import DOCUMENTS, Google, hold_to
from tests.check.live_google import google as google
from tests.support import BASE, checked, edited, gpuyard, make_project

METHODS = DOCUMENTS["compute"]["resources"]["advice"]["methods"]
A, B, C = (f"us-central1-{letter}" for letter in "abc")
H100 = ("h100", "--count", "16", "--region", A, "--region", B, "--region", "europe-west4-b")


def day(number):
    return {"startTime": f"2026-12-{number:02}T08:00:00Z", "endTime": f"2026-12-{number + 1:02}T08:00:00Z"}


def refusal(code, reason, message):
    return code, {"error": {"code": code, "message": message, "errors": [{"reason": reason}]}}


DENIED = refusal(403, "forbidden", "Required permission for 'projects/my-project'")


class Advice(Google):
    """Adds the advice. `server.replies` has what to answer first, by method and place; its last reply is repeated."""

    def do_GET(self):
        self.server.read.append(self.path)
        super().do_GET()

    def do_POST(self):
        if "/advice/" not in self.path:
            return super().do_POST()
        state, request = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        method = METHODS[name := urlsplit(self.path).path.rpartition("/")[2]]
        fields = {key: f"(?P<{key}>{each['pattern']})" for key, each in method["parameters"].items()}
        try:
            at = re.fullmatch(
                f"/compute/{DOCUMENTS['compute']['servicePath']}{method['path']}".format(**fields), self.path
            )
            assert at and self.headers["Authorization"] == "Bearer token"
            hold_to("compute", method["request"], request)
            zone = re.search(r'"zones/([-\w]+)"', json.dumps(request))
            place = zone[1] if zone else at["region"]
            assert place.startswith(at["region"])
            state.asked.append((name, place, at["project"], request))
            state.meet(name)
            replies = state.replies.get((name, place)) or state.replies.get(name) or [None]
            status, body = (replies.pop(0) if replies[1:] else replies[0]) or (200, self.usual(name, place, request))
            if status == 200 and state.is_held:
                hold_to("compute", method["response"], body)
        except (AssertionError, jsonschema.ValidationError, threading.BrokenBarrierError) as error:
            state.faults.append(error)
            status, body = refusal(400, "invalid", "Invalid.")
        return self.answer(status, body)

    def usual(self, name, place, request):
        if name == "capacity":
            scores = {"obtainability": {A: 0.1, B: 0.9}.get(place, 0.5), "estimatedUptime": "600s"}
            return {"recommendations": [{"scores": scores, "shards": [{"zone": place, "instanceCount": 2}]}]}
        if request["types"] == ["PRICE"]:
            prices = {9: {"units": "31", "nanos": 250_000_000}, 1: {"units": "40"}}
            records = [{"interval": day(n), "listPrice": {"currencyCode": "USD", **each}} for n, each in prices.items()]
            return {"priceHistory": records}
        rates = {3: {"preemptionRate": 0.5}, 1: {"preemptionRate": 0.1}, 2: {}}
        return {"preemptionHistory": [{"interval": day(n), **each} for n, each in rates.items()]}


@pytest.fixture
def advice(google, monkeypatch, tmp_path):
    google.RequestHandlerClass = Advice
    google.asked, google.read, google.faults, google.replies = [], [], [], {}
    google.meet, google.is_held = lambda name: None, True
    monkeypatch.setenv("PATH", str(tmp_path))  # no gcloud
    monkeypatch.setenv("CLOUDSDK_CONFIG", str(tmp_path))
    for name in [name for name in os.environ if re.match("GOOGLE_(?!APPLICATION|CLOUD_PROJECT)|GCLOUD_", name)]:
        monkeypatch.delenv(name)
    google.run = lambda *args, cwd=tmp_path: gpuyard("gpus", "--live", *args, cwd=cwd)
    google.json = lambda *args, **options: json.loads(google.run("--json", *args, **options).stdout)
    yield google
    assert not google.faults


def rows(done):
    lines = (re.split(r"  +", line) for line in done.stdout.splitlines())
    return {cells[0]: cells[1:] for cells in lines if re.fullmatch(r"\w+-\w+-\w+", cells[0])}


def test_each_zone_has_its_chance_price_preemptions_and_quota(advice):
    advice.quotas["PREEMPTIBLE_NVIDIA_H100_GPUS"], advice.usage["PREEMPTIBLE_NVIDIA_H100_GPUS"] = 32, 8
    done = advice.run(*H100)
    table = rows(done)
    assert (done.returncode, list(table)) == (0, [B, "europe-west4-b", A])
    assert table[B][:3] == ["90%", "10m", "31.25"]
    # The quota on demand is on the second page of Service Usage's list.
    assert table["europe-west4-b"][4:] == ["20% (0-50%)", "32 (8 in use)", "8 (too low)"]
    assert table[A][-1] == "0 (too low)"
    for words in ("16 h100 in one zone, as 2 x a3-highgpu-8g", "a hint", "not a chance per hour", "REGIONS): 64"):
        assert words in done.stdout
    assert len([each for each in advice.read if "consumerQuotaMetrics" in each]) == 2
    request = next(each[3] for each in advice.asked if each[:2] == ("capacity", A))
    assert (request["size"], request["distributionPolicy"]["targetShape"]) == (2, "ANY_SINGLE_ZONE")


def test_json_has_the_whole_history_and_the_zones_are_asked_at_once(advice):
    together = threading.Barrier(3, timeout=50)
    advice.meet = lambda name: name == "capacity" and together.wait()
    advice.quotas["GPUS_ALL_REGIONS"] = -1
    found = advice.json(*H100)
    best = found["zones"][0]
    assert (best["zone"], best["chance"], best["uptimeSeconds"], best["spotPerHour"]) == (B, 0.9, 600, 31.25)
    assert [each["preemptedShare"] for each in best["preemptionHistory"]] == [0.1, 0, 0.5]
    assert [each["spotPerHour"] for each in best["priceHistory"]] == [40, 31.25]
    # With no preemptible quota, Spot draws on the standard one.
    assert found["zones"][1]["quotas"]["spot"] == {
        "metric": "GPU_FAMILY:NVIDIA_H100",
        "limit": 8,
        "inUse": None,
        "enough": False,
    }
    assert (found["allRegionsQuota"]["limit"], found["allRegionsQuota"]["enough"], found["problems"]) == (
        None,
        True,
        [],
    )


def test_an_empty_reply_is_unknown_and_not_zero(advice):
    advice.replies = {"capacity": [(200, {})], "capacityHistory": [(200, {})]}
    advice.replies["capacity", A] = [(200, {"recommendations": [{"scores": {"obtainability": 0}}]})]
    advice.replies["capacity", B] = [(200, {"recommendations": [{}]})]
    done = advice.run(*H100)
    table = rows(done)
    assert (done.returncode, table[A][0], table[B][:2], table[B][4]) == (0, "0%", ["?", "?"], "?")
    assert table[B][2] == f"{wish_for(gpu_named('h100'), 8, None).price('us-central1', 'spot'):.2f}*"


def test_a_denied_call_leaves_the_other_columns_and_names_its_permission(advice):
    advice.replies["capacity"] = [DENIED]
    advice.replies["capacityHistory", A] = [refusal(400, "invalid", "Unknown zone.\x1b[2J")]
    done = advice.run(*H100)
    table = rows(done)
    assert (done.returncode, table[B][0], table[B][2], table[B][4], table[A][4]) == (
        0,
        "?",
        "31.25",
        "20% (0-50%)",
        "?",
    )
    assert done.stdout.count("It needs compute.advice.capacity. ") == 1
    assert "roles/compute.viewer on my-project" in done.stdout
    assert f"the preemptions in {A}: " in done.stdout
    assert "\x1b" not in done.stdout


@pytest.mark.parametrize(
    ("fault", "named"),
    [
        ({"forbidden": ["compute.regions.get"]}, "compute.regions.get"),
        ({"off": ["serviceusage"]}, "gcloud services enable serviceusage.googleapis.com"),
    ],
)
def test_a_quota_that_cannot_be_read_leaves_the_advice(advice, fault, named):
    vars(advice).update(fault)
    done = advice.run(*H100)
    assert (done.returncode, rows(done)[B][0], rows(done)[B][-1]) == (0, "90%", "?")
    assert done.stdout.count(named) == 1


def test_no_answer_at_all_fails_and_names_the_api(advice):
    off = refusal(403, "accessNotConfigured", "Compute Engine API has not been used in this project.")
    advice.off, advice.replies = ["compute"], {"capacity": [off], "capacityHistory": [off]}
    done = advice.run(*H100)
    assert (done.returncode, rows(done)) == (1, {})
    assert "gcloud services enable compute.googleapis.com --project my-project" in done.stdout
    assert "It needs" not in done.stdout


def test_a_rate_limit_is_retried_for_a_while_and_is_no_denial(advice):
    limited, computes = refusal(429, "rateLimitExceeded", "Slow."), refusal(403, "rateLimitExceeded", "Slow.")
    advice.replies = {
        ("capacity", A): [limited, limited, None],
        ("capacity", B): [computes, None],
        ("capacityHistory", A): [limited],
        ("capacityHistory", B): [computes],
    }
    found = advice.json(*H100)
    assert [each["chance"] for each in found["zones"]] == [0.9, 0.5, 0.1]
    (problem,) = found["problems"]
    assert (problem["what"], problem["places"], "by the minute" in problem["fix"]) == ("the preemptions", [A, B], True)


def test_an_answer_of_another_shape_is_a_gap(advice):
    advice.is_held, advice.replies["capacity", A] = False, [(200, {"recommendations": ["high"]})]
    found = advice.json(*H100)
    assert [(each["what"], each["places"]) for each in found["problems"]] == [("the chance", [A])]


def test_the_stack_gives_the_project_region_machine_and_count(advice, tmp_path):
    other = edited(BASE, {"gcp:project": "other-project"})
    root = make_project(tmp_path / "project", dev=BASE, prod=other).root
    found = advice.json("a100-80gb", "-s", "prod", cwd=root)
    assert (found["project"], found["machineType"], found["nodes"]) == ("other-project", "a2-ultragpu-2g", 2)
    assert {(each[1][:12], each[2]) for each in advice.asked} == {("europe-west4", "other-project")}
    assert "several Google projects" in advice.run("h100", cwd=root).stderr


def test_attached_gpus_are_named_and_a_machine_without_spot_gets_only_its_quota(advice):
    advice.run("t4", "--count", "2", "--region", A, "--project", "chosen")
    assert {each[2] for each in advice.asked} == {"chosen"}
    assert all('acceleratorTypes/nvidia-tesla-t4", "acceleratorCount": 2' in json.dumps(each) for each in advice.asked)
    assert len(advice.asked) == 2
    done = advice.run("gb200")
    assert (done.returncode, len(advice.asked), "needs a reservation" in done.stdout) == (0, 2, True)


@pytest.mark.parametrize(
    ("args", "said"),
    [
        ((), "--live needs a GPU"),
        (("h1000",), "no GPU h1000"),
        (("h100", "--count", "0"), "--count"),
        (("h100", "--region", "us-centrl1"), "Did you mean us-central1?"),
        (("h100", "--region", "africa"), "Choose with --region among"),
        (("h100", "--max-price", "0.01"), "Raise --max-price"),
        (("h100", "--project", "a/b"), "not a project's id"),
    ],
)
def test_bad_input_asks_google_nothing(advice, args, said):
    done = advice.run(*args)
    assert (bool(done.returncode), said in done.stderr, advice.asked, advice.read) == (True, True, [], [])


def test_no_login_and_no_project_are_one_error_each(advice, monkeypatch):
    monkeypatch.delenv("GOOGLE_APPLICATION_CREDENTIALS")
    monkeypatch.delenv("GOOGLE_CLOUD_PROJECT")
    assert "gcloud auth login" in advice.run("h100").stderr
    monkeypatch.setenv("GOOGLE_OAUTH_ACCESS_TOKEN", "token")
    assert "--project" in advice.run("h100").stderr


def test_every_count_of_every_gpu_is_covered_by_whole_nodes():
    for gpu in gpus().values():
        for count in (None, 1, 3, 6, 8, 20, 64):
            wish = wish_for(gpu, count, None)
            assert 0 <= wish.gpus - (count or 1) < wish.per_node
            assert wish.zones(availability(), [], None)
    assert wish_for(gpu_named("a100-80gb"), 8, checked(BASE).draft).nodes == 4


def test_without_live_no_client_is_loaded(tmp_path):
    argv = [sys.executable, "-X", "importtime", "-m", "gpuyard", "gpus", "h100"]
    done = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "a3-highgpu-8g" in done.stdout
    assert not re.search(r"\| +(google\.auth|requests|kubernetes|gpuyard\.platforms\.gke\.client)\b", done.stderr)
