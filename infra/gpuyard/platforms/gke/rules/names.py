"""The names and labels that Google and GKE take."""

import re
from collections.abc import Iterator

from gpuyard.base.findings import Finding, Rule
from gpuyard.base.keys import KeyPath
from gpuyard.stack.model.plan import Draft, VolumePlan
from gpuyard.stack.rules.names import NAME
from gpuyard.stack.spec.base import DNS_LABEL, Model
from gpuyard.stack.spec.entries import BAD_VALUE

DOMAIN = Rule("bucket-domain", "A new bucket's name may have dots only if it is a domain that you have verified.")

_MOST_LABELS = 61


def check(plan: Draft) -> Iterator[Finding]:
    cluster = plan.cluster
    of_gke = re.match(r"kube-|gke-|gmp-|kuberay-system$|kueue-system$", cluster.namespace)
    if of_gke or (cluster.owned and cluster.namespace == "default"):
        at = ("cluster", "namespace")
        yield NAME.error(at, f"{cluster.namespace} belongs to the cluster itself", edit={at: None})
    yield from _given_names(plan)
    yield from _labels(plan)
    for pool in plan.own_pools():
        if pool.compute_class and re.match("gke|autopilot", pool.key):
            message = "with a fallback this names a ComputeClass, and GKE reserves the prefix"
            yield NAME.error(pool.path, message, "rename it")
    for volume in (each for each in plan.volumes.values() if not each.traits.in_cluster):
        yield from _volume(volume)


def _given_names(plan: Draft) -> Iterator[Finding]:
    """Refuses a name that no Compute Engine network, range, reservation or policy can have."""
    network = plan.cluster.spec.network
    sections: dict[KeyPath, Model | None] = {("cluster", "network"): network}
    sections |= {(*pool.path, "reservation"): pool.spec.reservation for pool in plan.own_pools()}
    for path, section in sections.items():
        for key, text in (section.written() if section else {}).items():
            name = text.rpartition("/")[2]
            if key != "project" and not (re.fullmatch(DNS_LABEL, name) and len(name) <= 63):
                message = (
                    f"{name!r} is not a valid Google name, which has up to 63 lower-case letters, "
                    "digits and inner hyphens"
                )
                yield NAME.error((*path, key), message, "copy the name as gcloud lists it")


def _labels(plan: Draft) -> Iterator[Finding]:
    if (count := len(plan.cluster.spec.labels)) > _MOST_LABELS:
        message = f"there is room for {_MOST_LABELS} labels, not {count}: gpuyard and Pulumi take 3 of Google's 64"
        yield BAD_VALUE.error(("cluster", "labels"), message, f"remove {count - _MOST_LABELS} of them")


def _volume(volume: VolumePlan) -> Iterator[Finding]:
    path, name, kind = ("volumes", volume.key), volume.name, volume.spec.kind
    if volume.spec.name and (problem := _name_problem(kind, name, volume.spec.existing)):
        at, bare = (*path, "name"), name.removeprefix("gs://").rstrip("/").lower()
        message = f"{name} is not a {kind} name: {problem}"
        if kind == "bucket" and bare != name and not _name_problem(kind, bare, existing=True):
            yield NAME.error(at, message, edit={at: bare})
        elif kind == "bucket" and re.match(r"(s3a?|r2|az|abfss?|wasbs?|oci|cos)://", bare):
            message = f"{name} is in another cloud, and only Google's buckets can be mounted"
            yield NAME.error(at, message, "copy it to a Google bucket and name that, or download the files in setup")
        else:
            yield NAME.error(at, message, "rename it")
    elif kind == "bucket" and "." in name and not volume.spec.existing:
        at, message = (*path, "name"), "Google makes a bucket with dots in its name only for the owner of that domain"
        yield DOMAIN.warning(at, message, f"rename it, or if the domain is yours, add {DOMAIN.name} to checks.ignore")


def _name_problem(kind: str, name: str, existing: bool) -> str | None:
    if kind != "bucket":
        return None if re.fullmatch(DNS_LABEL, name) and len(name) <= 63 else "up to 63 lower-case letters, digits, '-'"
    if not re.fullmatch(r"[a-z0-9][-a-z0-9_.]{1,220}[a-z0-9]", name) or any(len(part) > 63 for part in name.split(".")):
        return "3 to 63 lower-case letters, digits and inner '-', '_' or '.'"
    if re.fullmatch(r"(\d+\.){3}\d+", name):
        return "it may not look like an IP address"
    if re.search(r"^goog|g[o0]{2}g[l1]e", name) and not existing:
        return "it may not start with goog or spell google"
    return None
