"""Reads policies, and the folders and organisation above a project. What fails is kept as a warning."""

from collections.abc import Callable
from functools import partial
from typing import Any

from gpuyard.base.findings import Finding
from gpuyard.platforms.gke.client.rest import GoogleError, GoogleRest, Object
from gpuyard.platforms.gke.preflight.policies.demand import Answer, Covers
from gpuyard.platforms.gke.rules.live import unread
from gpuyard.stack.model.google_paths import step_of


class Organisation:
    def __init__(self, google: GoogleRest) -> None:
        self._google, self._answers = google, dict[tuple[str, ...], Any]()
        self._closed: set[str] = set()
        self._refusals: dict[tuple[str, ...], GoogleError] = {}
        self.warnings: list[Finding] = []

    def policy(self, constraint: str, project: str = "") -> Object:
        """Returns the policy that is in effect on a project. It is empty if there is none, or it cannot be read."""
        project, google = project or self._google.project, self._google
        if project not in self._closed and (project, constraint) not in self._answers:
            name = f"projects/{project}/policies/{constraint}"
            try:
                self._answers[project, constraint] = google.call("GET", "orgpolicy", f"{name}:getEffectivePolicy")
            except GoogleError as error:
                self._answers[project, constraint] = {}
                if error.status == 400:
                    self.warnings.append(unread(f"the policy {constraint}", error))
                elif error.status != 404:  # which is a constraint that Google does not have
                    self._closed.add(project)
                    self.warnings.append(unread(f"the organisation's policies on {project}", error))
        return dict(self._answers.get((project, constraint), {}))

    def constraints(self) -> dict[str, Object]:
        """Returns every constraint that could apply to the project, the organisation's own too, by name."""
        google = self._google
        if google.project in self._closed:
            return {}
        try:
            listed = google.items("orgpolicy", f"projects/{google.project}/constraints", "constraints", True)
        except GoogleError as error:
            self.warnings.append(unread("the organisation's custom policies", error))
            return {}
        return {each["name"].rpartition("/")[2]: each for each in listed}

    def definitions(self) -> dict[str, Object]:
        """Returns what each custom constraint applies to. Few users may read that, and the names do without it."""
        google = self._google
        if not (organisation := self.of(google.project)):
            return {}
        path = f"{organisation}/customConstraints"
        listed = self._optional(("custom",), lambda: google.items("orgpolicy", path, "customConstraints", True))
        return {each["name"].rpartition("/")[2]: each for each in listed or ()}

    def of(self, project: str) -> str | None:
        """Returns the organisation that a project is in, if that can be read."""
        return next((each for each in self._above(project) or () if each.startswith("organizations/")), None)

    def covers(self, resource: str) -> Covers:
        """Returns the test for a project, or for something in one, by its path."""
        project = step_of(resource, "projects")

        def test(entry: str) -> Answer:
            place = entry.removeprefix("under:")
            if place.startswith("projects/"):
                other = step_of(place, "projects")
                rest, own_rest = place.split("/")[2:], resource.split("/")[2:]
                fits = rest == own_rest or (place != entry and not rest)
                return fits and self._is_same(project, other)
            if place == entry:
                return False
            if (above := self._above(project)) is None:
                self._warn(f"which folders {project} is in", ("above", project))
            return None if above is None else place in above

        return test

    def _is_same(self, one: str, other: str) -> Answer:
        """Compares two projects, of which either may be given by its number."""
        if one.isdigit() == other.isdigit():
            return one == other
        number, name = (one, other) if one.isdigit() else (other, one)
        ask = partial(self._google.call, "GET", "cloudresourcemanager", f"projects/{name}")
        found = self._optional(("number", name), ask)
        return found.get("projectNumber") == number if found else None

    def _above(self, project: str) -> list[str] | None:
        ask = partial(self._google.call, "POST", "cloudresourcemanager", f"projects/{project}:getAncestry", {})
        if not (found := self._optional(("above", project), ask)):
            return None
        return [f"{each['resourceId']['type']}s/{each['resourceId']['id']}" for each in found.get("ancestor", [])]

    def _optional(self, key: tuple[str, ...], ask: Callable[[], Any]) -> Any:
        """Asks once, and returns None on a refusal. The finding that depends on it then says that it is unsure."""
        if key not in self._answers:
            try:
                self._answers[key] = ask()
            except GoogleError as error:
                self._answers[key], self._refusals[key] = None, error
        return self._answers[key]

    def _warn(self, what: str, key: tuple[str, ...]) -> None:
        if error := self._refusals.pop(key, None):
            self.warnings.append(unread(what, error))
