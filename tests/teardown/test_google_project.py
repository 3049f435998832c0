"""The client that looks for kept storage, against a server on loopback. Only Google's own word means "none"."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest

from gpuyard.base.errors import GpuyardError
from gpuyard.base.units import GIB, TIB
from gpuyard.lifecycle.kept import KeptItem, Leftovers
from gpuyard.platforms.gke.client import project as google_project
from gpuyard.platforms.gke.client import rest as google_rest
from gpuyard.platforms.gke.client.login import GoogleLogin
from gpuyard.platforms.gke.client.project import GoogleProject
from gpuyard.platforms.gke.client.rest import GoogleRest
from gpuyard.stack.model.assets import Asset

SHARES = "GET /file/v1/projects/p/locations/-/instances"
NETWORK = "/compute/compute/v1/projects/p/global"


def failure(status, reason="other"):
    return status, {"error": {"message": "No.", "details": [{"reason": reason}]}}


@pytest.fixture
def google(monkeypatch):
    """A project whose `answers` are lists of a status and a body, by request. The last of a list repeats."""
    answers, asked = {}, []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            assert self.headers["Authorization"] == "Bearer token"
            self.rfile.read(int(self.headers["Content-Length"] or 0))
            url = urlsplit(self.path)
            asked.append((request := f"{self.command} {url.path}", parse_qs(url.query)))
            waiting = answers.get(request, [failure(404)])
            status, body = waiting.pop(0) if len(waiting) > 1 else waiting[0]
            self.send_response(status)
            self.end_headers()
            self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

        do_POST = do_DELETE = do_GET

        def log_message(self, *_):
            pass

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(google_rest, "_RETRY", google_rest._RETRY.new(backoff_factor=0))
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        project = GoogleProject(
            "p", GoogleRest(GoogleLogin(token="token"), root=f"http://127.0.0.1:{server.server_port}/{{api}}")
        )
        project.answers, project.asked = answers, asked
        yield project
        server.shutdown()


def test_every_page_is_read_through_a_passing_error(google):
    share = {
        "name": "projects/123/locations/us-east1-b/instances/home",
        "tier": "STANDARD",
        "fileShares": [{"capacityGb": "1024"}],
        "networks": [{"network": "vpc"}],
    }
    google.answers[SHARES] = [(200, {"nextPageToken": "2"}), failure(503), (200, {"instances": [share]})]
    (found,) = google.everywhere("filestore")
    assert (found.id, found.tier, found.size, found.network) == (
        "projects/p/locations/us-east1-b/instances/home",
        "basic-hdd",
        TIB,
        "vpc",
    )
    assert google.asked[-1][1] == {"pageToken": ["2"]}


def test_an_api_that_is_off_and_a_name_that_is_free_have_nothing(google):
    google.answers[SHARES] = [failure(403, "SERVICE_DISABLED")]
    assert (google.everywhere("filestore"), google.find("bucket", "free")) == ([], None)


def test_repositories_are_sought_in_every_region_that_is_open_to_the_project(google):
    regions = "GET /artifactregistry/v1/projects/p/locations"
    google.answers[regions] = [(200, {"locations": [{"locationId": "closed"}, {"locationId": "open"}]})]
    google.answers[f"{regions}/closed/repositories"] = [failure(403, "LOCATION_POLICY_VIOLATED")]
    found = {"name": "projects/p/locations/open/repositories/ml", "sizeBytes": "9"}
    google.answers[f"{regions}/open/repositories"] = [(200, {"repositories": [found]})]
    assert google.everywhere("repository") == [Asset("repository", "ml", "open", "p", size=9)]


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (failure(403), "answered 403.*\n.*roles/file.viewer on p"),
        (failure(401), "gcloud auth"),
        (failure(404), "project's id"),
        ((502, "<html>"), "answered 502"),
        ((200, "<html>"), "Cannot reach file.googleapis.com"),
        ((200, {"unreachable": ["us-east1"]}), "cannot reach us-east1"),
    ],
)
def test_any_other_failure_is_not_an_empty_list(google, answer, words):
    google.answers[SHARES] = [answer]
    with pytest.raises(GpuyardError, match=words):
        google.everywhere("filestore")


def test_a_large_bucket_is_measured_in_part(google, monkeypatch):
    monkeypatch.setattr(google_project, "_MOST_PAGES", 2)
    google.answers["GET /storage/storage/v1/b/b/o"] = [(200, {"items": [{"size": "5"}], "nextPageToken": "more"})]
    assert google.measure("b") == (10, False)


def test_a_deletion_waits_for_its_operation_and_reports_its_failure(google):
    google.answers[f"GET {NETWORK}/networks/n"] = [(200, {"name": "n"})]
    google.answers[f"DELETE {NETWORK}/networks/n"] = [(200, {"name": "op", "status": "RUNNING"})]
    failed = {"status": "DONE", "error": {"errors": [{"message": "A firewall rule uses it."}]}}
    google.answers[f"GET {NETWORK}/operations/op"] = [(200, failed)]
    with pytest.raises(GpuyardError, match="A firewall rule uses it"):
        google.delete(Asset("network", "n", project="p"))


def test_a_network_in_use_keeps_its_peering(google):
    peerings = [{"name": "servicenetworking-googleapis-com"}]
    google.answers[f"GET {NETWORK}/networks/n"] = [(200, {"subnetworks": ["a/b"], "peerings": peerings})]
    with pytest.raises(GpuyardError, match="has the subnet b"):
        google.delete(Asset("network", "n", project="p"))
    assert len(google.asked) == 1


@pytest.mark.parametrize(
    ("asset", "whole", "cost"),
    [
        (Asset("bucket", "b", "us-central1", size=1000 * GIB), True, "$20.00"),
        (Asset("bucket", "b", "us-central1", size=1000 * GIB), False, "at least $20.00"),
        (Asset("bucket", "b", "us-central1"), True, "unknown"),
        (Asset("filestore", "f", "nowhere1-a", size=TIB, tier="basic-hdd"), True, "unknown"),
        (Asset("claim", "c", "team", size=GIB), True, "unknown"),
    ],
)
def test_an_unknown_cost_is_never_zero(asset, whole, cost):
    assert str(KeptItem(asset, print, whole).per_month) == cost


def test_a_name_that_two_items_have_deletes_neither():
    found = Leftovers("dev", items=[KeptItem(Asset("filestore", "f", zone), print) for zone in "ab"])
    with pytest.raises(GpuyardError, match="filestore/a/f or filestore/b/f"):
        found.choose("f")
    assert found.choose("filestore/b/f") is found.items[1]
