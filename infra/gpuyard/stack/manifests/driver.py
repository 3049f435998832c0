"""Lets a process find the NVIDIA driver, which GKE mounts where newer CUDA images do not look.

A shell appends the driver's folders to the image's own search paths. A variable on the pod would replace those paths,
so it is set only where no shell can run first.
"""

from collections.abc import Mapping, Sequence

from gpuyard.stack.manifests import Manifest

VARIABLE = "LD_LIBRARY_PATH"
LIBRARIES = "/usr/local/nvidia/lib64"
FIND = (
    f'case ":${{{VARIABLE}-}}:" in *:{LIBRARIES}:*) ;; '
    f'*) export {VARIABLE}="${{{VARIABLE}:+${VARIABLE}:}}{LIBRARIES}" ;; esac; '
    'export PATH="$PATH:/usr/local/nvidia/bin"'
)
"""A line for any POSIX shell. It is harmless on a node that has no such folders."""
_MOUNTING_NODES = ("gke-", "gk3-")
"""How the names begin of nodes that mount it. A live pod may be older than the plan, so only its node tells."""


def through_shell(argv: Sequence[str]) -> list[str]:
    return ["sh", "-c", f'{FIND}\nexec "$@"', "sh", *argv]


def variables(given: Mapping[str, str | Manifest], has_command: bool) -> dict[str, str]:
    """Adds the driver to a search path that the user wrote, or gives one to an image's own entry point."""
    path = given.get(VARIABLE, None if has_command else "/usr/local/cuda/lib64")
    if not isinstance(path, str) or LIBRARIES in path.split(":"):
        return {}
    return {VARIABLE: f"{path}:{LIBRARIES}".lstrip(":")}


def for_exec(pod: Manifest, argv: Sequence[str]) -> list[str]:
    """Wraps a command for a live pod, so that it finds the driver.

    It inherits nothing from the shell that started the pod's work.
    """
    main: Manifest = next((each for each in pod["spec"]["containers"] if each["name"] == "main"), {})
    holds_gpu = any(name.startswith("nvidia.com/") for name in main.get("resources", {}).get("limits", {}))
    has_shell = main.get("command", [""])[0] in ("sh", "bash", "timeout")
    is_mounted = pod["spec"].get("nodeName", "").startswith(_MOUNTING_NODES)
    has_variable = any(each["name"] == VARIABLE and LIBRARIES in each.get("value", "") for each in main.get("env", []))
    return through_shell(argv) if holds_gpu and (has_shell or (is_mounted and not has_variable)) else list(argv)
