"""What any workload needs in order to start. A kind's own rules are with it, in `gpuyard.kinds`."""

from collections.abc import Iterator

from gpuyard.base.findings import Finding
from gpuyard.base.text import listing
from gpuyard.stack.model.plan import Draft
from gpuyard.stack.spec.entries import BAD_VALUE, MISSING_KEY
from gpuyard.stack.spec.workloads import Program, Run

_PATCH_KEYS = ("metadata", "spec")


def check(plan: Draft) -> Iterator[Finding]:
    for workload in plan.workloads.values():
        if isinstance(workload.spec, Run) and workload.kind.needs_command and not workload.spec.has_command:
            yield MISSING_KEY.error((*workload.path, "command"), f"a {workload.spec.kind} needs a command", "add one")
        elif isinstance(spec := workload.spec, Program) and (spec.setup or spec.pip) and not spec.has_command:
            message = f"{'setup' if spec.setup else 'pip'} cannot run before the image's own entry point"
            yield MISSING_KEY.error((*workload.path, "command"), message, "add the command")
        for pod in workload.pods:
            patch = pod.spec.pod_patch
            if stray := [key for key in patch if key not in _PATCH_KEYS or not isinstance(patch[key], dict)]:
                message = f"a pod template has the mappings metadata and spec, not {listing(stray)}"
                yield BAD_VALUE.error(pod.at("podPatch"), message, "put pod settings under spec:")
            for name in pod.spec.env.keys() & pod.spec.secret_env.keys():
                yield BAD_VALUE.error((*pod.at("env"), name), "this variable is in secretEnv too", "keep one")
