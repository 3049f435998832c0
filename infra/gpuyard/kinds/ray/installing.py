"""Gives Ray to every container that needs it, when it may come from `setup` or `pip` and not from the image.

KubeRay adds three containers that run Ray straight from the image: `wait-gcs-ready` in each worker, the autoscaler,
and the Job that cleans up Redis. A stack cannot change their commands, least of all under GKE's add-on. But each is a
bash script with our variables and mounts, and bash first runs the file that BASH_ENV names. That file is the hook here.
"""

import shlex
from collections.abc import Sequence

from gpuyard.kinds.ray.versions import ray_alone, requirements_in_pip
from gpuyard.stack.manifests import Manifest, code
from gpuyard.stack.manifests.command import literal, pip_install
from gpuyard.stack.model.plan import PodPlan, WorkloadPlan

SETUP_VARIABLE = "GPUYARD_SETUP"
"""Holds, in a job's submitter, the `setup` of the head."""
HOOK_VARIABLE = "BASH_ENV"
HOOK = "/gpuyard/ray/hook"
_MOUNT = {"name": "ray-hook", "mountPath": HOOK.rpartition("/")[0]}
_HAS_RAY = (
    "import importlib.metadata as m, sys; m.version('aiohttp'); sys.exit(not m.version('ray').startswith(sys.argv[1]))"
)
"""Fails unless Ray of the given version is there, with the web library that `ray[default]` brings."""


def get_ray(setup: str, pip: Sequence[str], version: str, pip_unless: str) -> list[str]:
    """Returns the shell lines for a container that needs only Ray: it runs `setup`, then `pip`, while it lacks Ray.

    `setup` is a shell word, and may fail here for want of a GPU or the code. `pip` is skipped if Ray's version
    starts with `pip_unless`. An empty version stands for any.
    """
    has = f'"$(command -v python || command -v python3)" -c {shlex.quote(_HAS_RAY)}'
    lines = [f"{has} {shlex.quote(version)} 2>/dev/null || eval {setup} || true"]
    if pip:
        lines += [f"{has} {shlex.quote(pip_unless)} 2>/dev/null || {{", *pip_install(pip), "} || true"]
    return lines


def hook_patch(workload: WorkloadPlan, pod: PodPlan) -> Manifest:
    """Returns the patch that writes the hook.

    An init container does so, since only one without our BASH_ENV can see the image's own, which must still be run.
    """
    write = f'declare -p {HOOK_VARIABLE} > "$0" 2>/dev/null || echo "unset {HOOK_VARIABLE}" > "$0"'
    command = ["bash", "-c", f'{write}\nprintf "%s\\n" "$1" >> "$0"', HOOK, _hook(workload, pod)]
    step = code.step("write-ray-hook", pod.spec.reference, [literal(word) for word in command], [_MOUNT])
    return {
        "spec": {
            "volumes": [{"name": _MOUNT["name"], "emptyDir": {}}],
            "initContainers": [step],
            "containers": [{"name": "main", "volumeMounts": [_MOUNT]}],
        }
    }


def _hook(workload: WorkloadPlan, pod: PodPlan) -> str:
    own = pod.env.get(HOOK_VARIABLE)
    lines = [
        *([f"export {HOOK_VARIABLE}={shlex.quote(own)}"] if own is not None else []),
        f'if [ -r "${{{HOOK_VARIABLE}-}}" ]; then . "${HOOK_VARIABLE}"; fi',
        # Only the Ray container, and the clean-up Job that is made from it, have this variable.
        'case "${KUBERAY_GEN_RAY_START_CMD:+main}:${BASH_EXECUTION_STRING-}" in',
        # The worker waits for the head itself, once it has run `setup` and `pip`.
        ":*'ray health-check'*) exit 0 ;;",
    ]
    if pod.role == "head":
        version = workload.ray_version or ""
        pip = ray_alone(pod.spec.reference, pod.spec.setup, pod.pip, version)
        setup = shlex.quote("\n".join(pod.spec.setup))
        lines += [
            ":*kuberay-autoscaler* | *cleanup_redis_storage*)",
            *([f"cd {shlex.quote(workload.working_dir)}"] if workload.working_dir else []),
            *get_ray(setup, pip, version, version if requirements_in_pip(pod.pip) else ""),
            # A proxy that is set for pip must not get the autoscaler's requests to Kubernetes.
            'export no_proxy="${no_proxy:-${NO_PROXY-}},kubernetes.default,${KUBERNETES_SERVICE_HOST-}" ;;',
        ]
    return "\n".join([*lines, "esac"])


def await_head(port: str) -> list[str]:
    """Returns the shell lines with which a worker waits until the head takes connections."""
    probe = f'(: <> "/dev/tcp/$FQ_RAY_IP/"{shlex.quote(port)}) 2>/dev/null'
    return [f"until {probe}; do echo 'gpuyard: waiting for the Ray head'; sleep 5; done"]
