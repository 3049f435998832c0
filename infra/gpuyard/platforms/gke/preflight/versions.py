"""The version that the stack's own cluster gets, against its release channel and what the stack uses."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from gpuyard.base.errors import GpuyardError
from gpuyard.base.findings import Finding
from gpuyard.base.keys import KeyPath
from gpuyard.base.text import listing
from gpuyard.platforms.gke.client.rest import GoogleRest
from gpuyard.platforms.gke.rules.cluster_lacks import TOO_OLD, lacks
from gpuyard.platforms.gke.rules.gke_version import OFFERED
from gpuyard.stack.model.cluster_facts import ClusterFacts
from gpuyard.stack.model.plan import Draft

_AT, _CHANNEL_AT = ("cluster", "version"), ("cluster", "releaseChannel")


@dataclass(frozen=True)
class _Channel:
    default: str
    versions: list[str]
    """From the oldest."""
    by_request: list[str]
    """Those that only their full name selects."""

    def pick(self, written: str) -> str | None:
        """Returns the version that GKE takes this for: the newest that begins so."""
        wanted = _numbers(written)
        found = [each for each in self.versions if _numbers(each)[: len(wanted)] == wanted]
        return found[-1] if found else written if written in self.by_request else None


def version_findings(plan: Draft, facts: ClusterFacts, google: GoogleRest) -> Iterator[Finding]:
    """`facts` has a body if the cluster is already deployed. It may then keep a version that is no longer offered."""
    spec, channels = plan.cluster.spec, _channels(plan, google)
    name, running = spec.release_channel, facts.at("currentMasterVersion")
    if name not in channels:
        raise GpuyardError(f"Google lists no {name} channel in {plan.cluster.location}", "try another releaseChannel")
    if running and _numbers(running) >= _numbers(spec.version or ""):
        version = running
    else:
        version = channels[name].pick(spec.version) if spec.version else channels[name].default
    if not version:
        minors = dict.fromkeys(map(_minor, channels[name].versions))
        message = f"the {name} channel does not offer {spec.version} in {plan.cluster.location}"
        yield OFFERED.error(_AT, f"{message}; it has {listing(minors, 'and')}", *_way_out(plan, facts, channels))
        return
    for finding in _too_old(plan, facts, version):
        yield OFFERED.error(finding.path, finding.message, *_way_out(plan, facts, channels, version))


def _channels(plan: Draft, google: GoogleRest) -> dict[str, _Channel]:
    place = f"projects/{plan.cluster.project}/locations/{plan.cluster.location}"
    config = google.call("GET", "container", f"{place}/serverConfig")
    return {
        each["channel"].lower(): _Channel(
            each.get("defaultVersion") or max(each["validVersions"], key=_numbers),
            sorted(each["validVersions"], key=_numbers),
            [*each.get("previewVersions", []), *each.get("customVersions", [])],
        )
        for each in config.get("channels", [])
        if each.get("channel") and each.get("validVersions")
    }


def _too_old(plan: Draft, facts: ClusterFacts, version: str) -> list[Finding]:
    """Returns what a cluster of this version would be too old for."""
    body = {**facts.body, "currentMasterVersion": version, "autopilot": {"enabled": plan.cluster.kind == "autopilot"}}
    name = facts.address.name if facts.body else "the new cluster"
    found = lacks(plan, ClusterFacts(replace(facts.address, name=name), body))
    return [each for each in found if each.rule == TOO_OLD.name]


def _way_out(
    plan: Draft, facts: ClusterFacts, channels: dict[str, _Channel], above: str = ""
) -> tuple[str, dict[KeyPath, Any]]:
    """Returns the fix: the oldest later version that will do, from the stack's own channel if that has one."""
    spec = plan.cluster.spec
    least = _numbers(above or spec.version or "")
    for name in dict.fromkeys([spec.release_channel, "stable", "regular", "rapid"]):
        for version in channels[name].versions if name in channels else ():
            # A minor version stays valid for longer than a patch, but does not upgrade a cluster that has it already.
            same_minor = _minor(version) == _minor(facts.at("currentMasterVersion") or "")
            written = version if same_minor else _minor(version)
            picked = channels[name].pick(written) or version
            if _numbers(picked) >= least and not _too_old(plan, facts, picked):
                return "", {_AT: written} | ({} if name == spec.release_channel else {_CHANNEL_AT: name})
    command = f"gcloud container get-server-config --location {plan.cluster.location} --project {plan.cluster.project}"
    return f"no channel has such a version yet; see: {command}", {}


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)))


def _minor(version: str) -> str:
    return ".".join(version.split(".")[:2])
