"""Judges the pods that result from a `podPatch`, as the API server would. The patch's own fields have been checked."""

from collections.abc import Iterator
from typing import Any

from gpuyard.base.findings import Finding
from gpuyard.base.keys import KeyPath, dotted, walk
from gpuyard.base.text import listing, nearest
from gpuyard.kinds import objects_of
from gpuyard.stack.model.fields import POD_TEMPLATE, Field
from gpuyard.stack.model.names import ROLE_LABEL, RUN_LABEL, STACK_LABEL, WORKLOAD_LABEL
from gpuyard.stack.model.plan import Draft, PodPlan, WorkloadPlan
from gpuyard.stack.resolve.pod_patch import Part, containers, entries, part
from gpuyard.stack.rules.pod_patch import POD_PATCH

_FROM_GKE = ("gke-gcsfuse-",)
"""Names that GKE's own webhook completes."""


def check(plan: Draft) -> Iterator[Finding]:
    for workload in plan.workloads.values():
        patched = [pod for pod in workload.pods if pod.spec.pod_patch]
        for pod in patched:
            yield from _labels(pod)
        bodies = [each.body for each in objects_of(plan.cluster, workload).parts] if patched else []
        for _, template in walk(bodies):
            role = part(template, "metadata", "labels").get(ROLE_LABEL)
            if (found := next((each for each in patched if each.role == role), None)) and "kind" not in template:
                for message, fix in _problems(workload, template):
                    yield POD_PATCH.error(found.at("podPatch"), message, fix)


def _labels(pod: PodPlan) -> Iterator[Finding]:
    labels = part(pod.spec.pod_patch, "metadata", "labels")
    for key in (each for each in (STACK_LABEL, WORKLOAD_LABEL, ROLE_LABEL, RUN_LABEL) if each in labels):
        at = (*pod.at("podPatch"), "metadata", "labels", key)
        yield POD_PATCH.error(at, "gpuyard finds a workload's pods by this label", edit={at: None})


def _problems(workload: WorkloadPlan, template: Part) -> Iterator[tuple[str, str]]:
    spec = part(template, "spec")
    volumes = [str(each.get("name")) for each in entries(spec, "volumes")]
    names = [str(each.get("name")) for each in containers(spec)]
    if "main" not in names:
        yield "this removes the container main", "patch that container in place of replacing the list"
    for name in {each for each in names if names.count(each) > 1}:
        yield f"two containers are called {name}", "rename one"
    for each in containers(spec):
        if not each.get("image") and not each["name"].startswith(_FROM_GKE):
            fix = "give it an image, or write name: main to patch the workload's own container"
            yield f"the pod has no container {each['name']}, and a new one needs an image", fix
        for name in (str(mount.get("name")) for mount in entries(each, "volumeMounts")):
            if name not in volumes and not name.startswith(_FROM_GKE):
                meant = nearest(name, volumes)
                fix = f"write {meant}" if meant else "add it under spec.volumes"
                yield f"{each['name']} mounts {name}, and the pod has only {listing(volumes, 'and')}", fix
        for variable in (entry for entry in entries(each, "env") if entry.get("value") and "valueFrom" in entry):
            yield f"{variable['name']} has both a value and a valueFrom", "set the one that you do not want to null"
    for each in entries(spec, "volumes"):
        if len(sources := [key for key in each if key != "name"]) > 1:
            yield f"the volume {each['name']} is both {listing(sources, 'and')}", "set the one to drop to null"
    allowed = ("Never",) if workload.spec.kind in ("job", "torch-job") else ("Always",)
    if not workload.kind.operator and spec.get("restartPolicy", "Always") not in allowed:
        yield f"a {workload.spec.kind} needs restartPolicy {allowed[0]}", "remove it; a job has the key retries"
    for path, missing in _missing(template, POD_TEMPLATE, ()):
        yield f"in the patched pod, {dotted(path)} lacks {listing(missing, 'and')}", "add it"


def _missing(value: Any, schema: Field, at: KeyPath) -> Iterator[tuple[KeyPath, list[str]]]:
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _missing(item, schema.item, (*at, index))
    elif isinstance(value, dict) and (fields := schema.fields):
        if missing := [name for name, each in fields.items() if each.required and value.get(name) is None]:
            yield at, missing
        for name in value.keys() & fields.keys():
            yield from _missing(value[name], fields[name], (*at, name))
