"""Every request to Google: one kind of session, and plain calls to the REST APIs through it."""

import logging
import os
import re
import time
from collections.abc import Iterator
from typing import Any

import requests
from requests.adapters import HTTPAdapter
from urllib3.util import Retry

from gpuyard.base.errors import GpuyardError
from gpuyard.platforms.gke.client.login import GoogleLogin, trusting_session
from gpuyard.stack.model.google_sign_in import LOG_IN

Object = dict[str, Any]
CONNECTIONS = 16
_log = logging.getLogger(__name__)
_PREFIXES = {"storage": "storage/v1", "compute": "compute/v1"}
_VERSIONS = {"serviceusage": "v1beta1", "orgpolicy": "v2"}
_READERS = {
    "artifactregistry": "artifactregistry.reader",
    "cloudresourcemanager": "browser",
    "container": "container.clusterViewer",
    "iam": "iam.serviceAccountViewer",
    "orgpolicy": "orgpolicy.policyViewer",
    "serviceusage": "serviceusage.serviceUsageViewer",
    "storage": "storage.admin",
}
"""The role that reads each API, where that is not API.viewer."""
_QUOTA_PROJECT = "X-Goog-User-Project"
_SWITCHED_OFF = {"SERVICE_DISABLED", "accessNotConfigured"}
_HOLDS_NOTHING = {*_SWITCHED_OFF, "LOCATION_POLICY_VIOLATED"}
_PASSING = (408, 429, 500, 502, 503, 504)
_RETRY = Retry(total=4, backoff_factor=0.5, status_forcelist=_PASSING, allowed_methods=None, raise_on_status=False)
_TOO_FAST = {"rateLimitExceeded", "RATE_LIMIT_EXCEEDED"}
"""Compute Engine says these with a 403, where other APIs answer 429."""


class GoogleError(GpuyardError):
    """A request failed. `status` is None if Google did not answer.

    It `holds_nothing` if the API is off, or the region is closed to the project.
    """

    def __init__(self, cause: str, fix: str, status: int | None = None, holds_nothing: bool = False) -> None:
        super().__init__(cause, fix)
        self.status, self.holds_nothing = status, holds_nothing


class GoogleRest:
    """One login's requests. `project` is the stack's. `root` is an emulator's address, which needs no `login`."""

    def __init__(self, login: GoogleLogin | None, project: str = "", root: str = "") -> None:
        self.login, self.project, self._root, self.session = login, project, root, trusting_session()
        self.session.auth = self._sign
        self.session.headers.update(login.headers if login else {})
        for scheme in ("http://", "https://"):
            self.session.mount(scheme, HTTPAdapter(pool_maxsize=CONNECTIONS, max_retries=_RETRY))

    def call(self, method: str, api: str, path: str, body: Object | None = None, **query: str) -> Object:
        """Sends a request, and returns its answer.

        Some APIs must be on in the project that a request is counted against, and `gcloud auth login` names none. So
        an API that seems off is asked again with the stack's project. That takes a permission which not all users have.
        """
        url, named = f"{self._endpoint(api)}/{path}", re.match(r"projects/([^/:]+)", path)
        project = self.project or (named[1] if named else query.get("project", ""))

        def send(headers: dict[str, str]) -> requests.Response:
            for pause in (0, 1, 2):
                time.sleep(pause)
                answer = self.session.request(method, url, params=query, json=body, headers=headers, timeout=(10, 60))
                if not _is_too_fast(answer):
                    break
            return answer

        try:
            response = send({})
            if (
                project
                and complaint(response)[1] & _SWITCHED_OFF
                and self.session.headers.get(_QUOTA_PROJECT) != project
            ):
                again = send({_QUOTA_PROJECT: project})
                if "USER_PROJECT_DENIED" not in complaint(again)[1] or "quota project" in complaint(response)[0]:
                    response = again
            if response.ok:
                return dict(response.json()) if response.content else {}
        except GpuyardError as error:  # from the login
            raise GoogleError(error.cause, error.fix) from None
        except (OSError, TypeError, ValueError) as error:
            fix = "Check the network and any proxy, and try again."
            raise GoogleError(f"Cannot reach {api}.googleapis.com: {error}", fix) from None
        raise self._refusal(response, method, api, path, named[1] if named else project or "its project")

    def find(self, api: str, path: str) -> Object | None:
        """Returns a resource, or None if there is none. An API that is off has none."""
        try:
            return self.call("GET", api, path)
        except GoogleError as error:
            if error.status == 404 or error.holds_nothing:
                return None
            raise

    def pages(self, api: str, path: str, needed: bool = False, /, **query: str) -> Iterator[Object]:
        """Yields a list's pages, and none if the API is off and not `needed`. An incomplete list is a GoogleError."""
        while True:
            try:
                page = self.call("GET", api, path, None, **query)
            except GoogleError as error:
                if error.holds_nothing and not needed:
                    return
                raise
            if missing := page.get("unreachable"):
                raise GoogleError(f"{api}.googleapis.com cannot reach {', '.join(missing)}.", "Try again later.")
            yield page
            if not page.get("nextPageToken"):
                return
            query["pageToken"] = page["nextPageToken"]

    def items(self, api: str, path: str, key: str, needed: bool = False, /, **query: str) -> list[Object]:
        return [each for page in self.pages(api, path, needed, **query) for each in page.get(key) or ()]

    def finish(self, api: str, operation: Object, folder: str = "") -> None:
        """Waits for an operation to end. `folder` is the path of Compute Engine's, whose names have none."""
        pause = 0.5
        while not operation.get("done") and operation.get("status") != "DONE":
            time.sleep(pause := min(pause * 2, 10))
            operation = self.call("GET", api, folder + operation["name"])
        if error := operation.get("error"):
            said = " ".join(each.get("message", "") for each in error.get("errors") or [error])
            raise GoogleError(f"Google could not finish: {said}", "Mend that, and run this again.")

    def _sign(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        _log.debug("%s %s", request.method, str(request.url).partition("upload_id=")[0])
        if self.login:
            request.headers["Authorization"] = f"Bearer {self.login.token()}"
        return request

    def _endpoint(self, api: str) -> str:
        """Returns where an API is, up to its version. gcloud's variable may name a private endpoint."""
        version = _VERSIONS.get(api, "v1")
        if not self._root and (private := os.environ.get(f"CLOUDSDK_API_ENDPOINT_OVERRIDES_{api.upper()}")):
            return private.rstrip("/") + ("" if api in _PREFIXES else f"/{version}")
        return f"{(self._root or 'https://{api}.googleapis.com').replace('{api}', api)}/{_PREFIXES.get(api, version)}"

    def _refusal(self, response: requests.Response, method: str, api: str, path: str, project: str) -> GoogleError:
        (message, reasons), status = complaint(response), response.status_code
        role = f"roles/{_READERS.get(api, f'{api}.viewer')}" if method != "DELETE" else "that permission"
        enable = f"gcloud services enable {api}.googleapis.com --project {project}"
        denied = f"Check the project's id, and ask for {role} on {project}."
        if "USER_PROJECT_DENIED" in reasons:
            counted = str(response.request.headers.get(_QUOTA_PROJECT))
            denied = f"Ask for roles/serviceusage.serviceUsageConsumer on {counted}."
        fixes = {
            401: self.login.fix if self.login else LOG_IN,
            403: f"Enable the API: {enable}" if reasons & _SWITCHED_OFF else denied,
            404: "Check the project's id: gcloud projects list",
        }
        cause = f"{api}.googleapis.com answered {status} to {method} {path}: {message}"
        if status == 429 or _is_too_fast(response):
            return GoogleError(cause, "Google limits requests by the minute. Try again later.", 429)
        # A cluster that a stack names is never taken to be missing only because GKE's API seems off.
        holds_nothing = status == 403 and api != "container" and bool(reasons & _HOLDS_NOTHING)
        return GoogleError(cause, fixes.get(status, "Try again later." if status >= 429 else ""), status, holds_nothing)


def _is_too_fast(response: requests.Response) -> bool:
    return response.status_code == 403 and bool(complaint(response)[1] & _TOO_FAST)


def complaint(response: requests.Response) -> tuple[str, set[str]]:
    """Returns the message of a refusal, and Google's names for its reasons."""
    try:
        error = {} if response.ok else response.json()["error"]
        reasons = {each.get("reason") for key in ("errors", "details") for each in error.get(key) or ()}
        return " ".join(str(error["message"]).split()), reasons
    except (AttributeError, LookupError, TypeError, ValueError):  # a proxy may answer with anything
        return response.reason, set()
