"""From what the user wrote to an argv."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from gpuyard.manifests import fast_network
from gpuyard.plan.model import ClusterPlan, PodPlan
from gpuyard.spec.workloads import Run

OUT_OF_TIME = 124
"""The exit code of `timeout`."""
NEVER_WHOLE = 222

# GKE mounts the driver here. Setting the variable on the pod would drop the image's own value.
_FIND_DRIVER = 'export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}/usr/local/nvidia/lib64"'


def shell(*lines: str) -> list[str]:
    return ["bash", "-eo", "pipefail", "-c", "\n".join(lines)]


def preamble(cluster: ClusterPlan, pod: PodPlan) -> list[str]:
    """The shell lines before a pod's command: gpuyard's, then the user's `setup`."""
    return [*([_FIND_DRIVER] if cluster.on_gke and pod.gpus else []), *fast_network.setup(pod), *pod.spec.setup]


def user_argv(spec: Run, before: Sequence[str]) -> list[str]:
    """A list command needs no shell in the image, unless something must run before it."""
    if isinstance(spec.command, str):
        return shell(*before, f"{spec.command.rstrip()} {shlex.join(spec.args)}" if spec.args else spec.command)
    argv = [*(spec.command or []), *spec.args]
    return argv if not set(before) - {_FIND_DRIVER} else [*shell(*before, 'exec "$@"'), "bash", *argv]


def time_limited(argv: list[str], seconds: int | None) -> list[str]:
    return ["timeout", "-k", "30", str(seconds), *argv] if seconds else argv


def python(script: str, *args: str, interpreter: str = "python") -> str:
    """A shell line that runs one of `scripts/`. It travels in the pod's spec, which an upgrade never touches."""
    source = (Path(__file__).with_name("scripts") / script).read_text()
    return f"exec {interpreter} -c {shlex.join([source, *args])}"


def literal(text: str) -> str:
    """Kubernetes expands $(NAME) in commands and variables, and turns $$ into $."""
    return text.replace("$", "$$")
