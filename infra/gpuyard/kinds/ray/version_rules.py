"""Every process that joins a Ray cluster needs the head's Ray and Python, whether an image or pip brings them."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from gpuyard.base.findings import Finding, Rule
from gpuyard.base.text import listing
from gpuyard.base.versions import release_of
from gpuyard.kinds.ray.keys import Ray
from gpuyard.kinds.ray.versions import (
    pinned_version,
    python_in_tag,
    ray_requirement,
    requirements_in_pip,
    requirements_in_setup,
    version_in_tag,
)
from gpuyard.stack.model.plan import PodPlan, WorkloadPlan
from gpuyard.stack.spec.entries import MISSING_KEY

if TYPE_CHECKING:
    from packaging.requirements import Requirement

VERSION = Rule("ray-version", "Every node of a Ray cluster must run the Ray of `rayVersion`, and the same Python.")
INSTALL = Rule(
    "ray-install",
    "A Ray pod needs `ray[default]`, and the `pip` of a job on a `ray-cluster` must be a valid requirements file.",
)

_WITHOUT_RAY = re.compile(r"(docker\.io/)?(library/)?(python|ubuntu|debian|nvidia/cuda|pytorch/pytorch)([:@].*)?")
_WITH_DASHBOARD = {"default", "serve", "serve-grpc", "serve-async-inference", "air", "all", "all-cpp", "llm"}
"""The extras of Ray that bring what its dashboard and agent need."""
_FILE_OPTION = re.compile(
    r"-[icrefC]|--(index-url|pypi-url|extra-index-url|no-index|constraint|requirement|editable|find-links|no-binary"
    r"|only-binary|prefer-binary|require-hashes|pre|trusted-host|use-feature|hash|config-settings)\b"
)
"""The options that pip takes in a requirements file."""


def of_cluster(workload: WorkloadPlan, spec: Ray) -> Iterator[Finding]:
    version, head = workload.ray_version, workload.pods[0]
    if not version:
        if head.spec.image:
            bare = _WITHOUT_RAY.fullmatch(head.spec.reference)
            fix = 'add the version in the image, in quotes: rayVersion: "2.53.0"'
            fix = 'install one with pip: ["ray[default]==2.54.0"]' if bare else fix
            yield MISSING_KEY.error(
                (*workload.path, "rayVersion"), "the image's tag does not tell which version of Ray it has", fix
            )
        return
    for pod in workload.working_pods:
        yield from _image(workload, pod, version)
        yield from _python(workload, pod, head)
        yield from _setup(workload, pod, version)
    yield from _pip(workload, version, certain=True)
    named = requirements_in_pip(spec.pip)
    unofficial = any(not version_in_tag(pod.spec.reference) for pod in workload.working_pods)
    if named and unofficial and not any(wanted.extras & _WITH_DASHBOARD for wanted in named):
        at, message = (*workload.path, "pip"), "Ray without the extra `default` has no dashboard, so no pod gets ready"
        edit = {at: [_pinned(entry, version, "default") for entry in spec.pip]}
        yield INSTALL.warning(at, message, "unless the image has those packages", edit)


def of_guest(workload: WorkloadPlan, cluster: WorkloadPlan) -> Iterator[Finding]:
    """Judges a job or a workspace that uses a standing cluster. A workspace need not connect, so it is only warned."""
    pod, head = workload.pods[0], cluster.pods[0]
    if workload.ends and (
        wrong := [each for each in workload.spec.pip if each[:1] == "-" and not _FILE_OPTION.match(each)]
    ):
        at = (*workload.path, "pip")
        message = f"Ray hands this job's pip to pip as a requirements file, which cannot hold {listing(wrong)}"
        rest = [entry for entry in workload.spec.pip if entry not in wrong]
        yield INSTALL.error(at, message, f"or move the entries to the pip of {cluster.key}", {at: rest or None})
    if not (version := cluster.ray_version):
        return
    yield from _pip(workload, version, certain=workload.ends)
    if workload.ends or requirements_in_pip(workload.spec.pip):
        return
    ours, theirs = ((version_in_tag(each.spec.reference), python_in_tag(each.spec.reference)) for each in (pod, head))
    if (ours[0] and ours[0] != version) or (ours[1] and theirs[1] and ours[1] != theirs[1]):
        message = f"ray.init() here cannot join {cluster.key}, which runs Ray {version} from {head.spec.reference}"
        yield VERSION.warning(pod.at("image"), message, "use an image with the same Ray and Python")


def _image(workload: WorkloadPlan, pod: PodPlan, version: str) -> Iterator[Finding]:
    image, tagged = pod.spec.reference, version_in_tag(pod.spec.reference)
    if _WITHOUT_RAY.fullmatch(image) and not (pod.spec.setup or pod.pip or pod.spec.pod_patch):
        edit = {(*workload.path, "pip"): [f"ray[default]=={version}"]}
        yield INSTALL.error(pod.at("image"), f"{image} has no Ray", "or use an image that has it", edit)
    named = [*requirements_in_setup(pod.spec.setup), *requirements_in_pip(pod.pip)]
    if not tagged or tagged == version or any(wanted.url or pinned_version(wanted) == version for wanted in named):
        return
    at, message = (*workload.path, "rayVersion"), f"the cluster runs Ray {version}, but {image} has {tagged}"
    if image == workload.pods[0].spec.reference:
        yield VERSION.error(at, message, edit={at: tagged})
    else:
        yield VERSION.error(pod.at("image"), message, "use one Ray version in every image")


def _python(workload: WorkloadPlan, pod: PodPlan, head: PodPlan) -> Iterator[Finding]:
    ours, theirs = python_in_tag(pod.spec.reference), python_in_tag(head.spec.reference)
    if ours and theirs and ours != theirs and not (pod.spec.setup or head.spec.setup):  # `setup` may bring another
        message = f"the head runs Python {theirs}, and a worker with Python {ours} cannot join it"
        image = pod.spec.reference.replace(f"-py{ours.replace('.', '')}", f"-py{theirs.replace('.', '')}")
        yield VERSION.error(pod.at("image"), message, edit={pod.at("image"): image.partition("@")[0]})


def _setup(workload: WorkloadPlan, pod: PodPlan, version: str) -> Iterator[Finding]:
    if not requirements_in_pip(pod.pip) and (loose := _loose(requirements_in_setup(pod.spec.setup)[-1:], version)):
        at = (*workload.path, "setup") if requirements_in_setup(workload.spec.setup) else pod.at("setup")
        message = f"{loose[0]} may install another Ray than {version}"
        yield VERSION.warning(at, message, f'install "ray[default]=={version}" in its place')


def _pip(workload: WorkloadPlan, version: str, certain: bool) -> Iterator[Finding]:
    """Judges the Ray in `pip`. With `certain`, another version than the cluster's is sure to fail."""
    at, loose = (*workload.path, "pip"), _loose(requirements_in_pip(workload.spec.pip), version)
    edit = {at: [_pinned(entry, version) for entry in workload.spec.pip]}
    other = [each for each in loose if not each.marker and not each.specifier.contains(release_of(version))]
    if other and certain:
        exact = pinned_version(other[0]) if not workload.ray_cluster else None
        fix = f'or set rayVersion: "{exact}"' if exact else ""
        yield VERSION.error(at, f"the cluster runs Ray {version}, and {other[0]} installs another", fix, edit)
    elif loose:
        yield VERSION.warning(at, f"{listing(loose)} may install another Ray than {version}", edit=edit)


def _loose(named: "list[Requirement]", version: str) -> "list[Requirement]":
    """Returns the requirements that do not fix Ray to `version`. Nothing is known of one with an address."""
    loose = (each for each in named if pinned_version(each) != version and str(each.specifier) != f"=={version}")
    return [each for each in loose if not each.url]


def _pinned(entry: str, version: str, *extras: str) -> str:
    """Returns a `pip` entry as it is, unless it asks for Ray: then with that version, and these extras added."""
    if not (wanted := ray_requirement(entry)):
        return entry
    names = ",".join(sorted({*wanted.extras, *extras}))
    source = f" @ {wanted.url}" if wanted.url else f"=={version}"
    return (f"ray[{names}]" if names else "ray") + source + (f" ; {wanted.marker}" if wanted.marker else "")
