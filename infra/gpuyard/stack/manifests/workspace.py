"""A workspace's home, what it saves for `ssh`, and its right to put itself to sleep."""

import posixpath
import shlex

from gpuyard.agent.report import INTERRUPTED
from gpuyard.stack.manifests.access import account, granted, rule
from gpuyard.stack.manifests.agent import FOLDER
from gpuyard.stack.manifests.ides import PORT
from gpuyard.stack.manifests.objects import Objects
from gpuyard.stack.model.names import TEMPLATE_LABEL, USER_LABEL
from gpuyard.stack.model.plan import WorkloadPlan

SETUP_FILE = "/dev/shm/gpuyard-setup"
"""The variables as `setup` left them, for the sessions of `gpuyard ssh`."""
AWAKE_FILE = "/dev/shm/gpuyard-awake"
"""A client that is connected touches this file."""
IDLE_VARIABLE = "GPUYARD_IDLE_STOP"

SAVE_SETUP = f"(umask 077; export -n PWD OLDPWD SHLVL TERM; export -p > {SETUP_FILE}) || true"
MAKE_HOME = """\
gpuyard_home=$(eval echo "~$(id -un 2>/dev/null)")
(umask 0; mkdir -p "${HOME%/*}") && mkdir -p "$HOME" ||
  { echo "gpuyard: cannot make the home $HOME. Set env.HOME to a folder that this user can write." >&2; exit 1; }
for gpuyard_file in .bashrc .profile .condarc; do
  [ -e "$HOME/$gpuyard_file" ] || cp "$gpuyard_home/$gpuyard_file" "$HOME" 2>/dev/null || true
done
if [ "$gpuyard_home" != "$HOME" ] && [ -w "$gpuyard_home" ]; then
  export PYTHONUSERBASE="${PYTHONUSERBASE:-$gpuyard_home/.local}" PIP_CACHE_DIR="${PIP_CACHE_DIR:-/tmp/pip-cache}"
fi
export JUPYTER_RUNTIME_DIR="${JUPYTER_RUNTIME_DIR:-/tmp/jupyter-runtime}\""""
"""Fills a new home from the image's. The folder of homes is open to all, since another workspace may be another user.

Python's packages stay with the image, and so do Jupyter's private files, which need a mode that a bucket cannot give.
"""
_FIND_PYTHON = (
    "gpuyard_python=$(command -v python3 || command -v python) ||"
    " { echo 'gpuyard: idleStop needs Python on PATH' >&2; exit 127; }"
)
_FIRST_PROCESS = f"""\
leave() {{ trap '' TERM USR1; kill -TERM -- -$!; wait; exit "$1"; }} 2>/dev/null
trap 'leave {INTERRUPTED}' TERM
trap 'leave 0' USR1
set -m
"$@" &
set +m
wait $! || exit
exit 1"""
"""It exits with 0 only for the idle watcher's signal. Without job control, Ctrl-C would be ignored in the IDE."""


def home_of(workload: WorkloadPlan) -> str | None:
    """Returns a workspace's home: `env.HOME`, or else a folder on its first writable volume. A bucket comes last.

    With a template each user has a home of their own, and `env.HOME` is the folder that holds these.
    """
    pod = workload.pods[0]
    writable = sorted(
        (each for each in pod.mounts if not each.read_only), key=lambda each: each.volume.traits.object_store
    )
    given, homes = pod.env.get("HOME"), posixpath.join(writable[0].path, "home") if writable else None
    if not workload.spec.is_manual:
        return given or (homes and posixpath.join(homes, workload.key))
    names = workload.labels.get(TEMPLATE_LABEL, workload.key), workload.labels.get(USER_LABEL, "USER")
    return (homes := given or homes) and posixpath.join(homes, ".".join(names))


def as_first_process(argv: list[str]) -> list[str]:
    """Returns the argv for a submitted workspace. It does without the supervisor, which `pkill python` would end."""
    return ["bash", "-c", _FIRST_PROCESS, "bash", *argv]


def end_when_idle(jupyter: bool) -> list[str]:
    """Returns the shell lines that start the watcher of a submitted workspace."""
    arguments = shlex.join([FOLDER, "idle", "-", AWAKE_FILE, str(PORT if jupyter else 0)])
    return [_FIND_PYTHON, f'{{ until "$gpuyard_python" -I {arguments}; do sleep 5; done; kill -USR1 $PPID; }} &']


def watch_for_idleness(objects: Objects, jupyter: bool) -> list[str]:
    """Lets a workspace scale its own Deployment, and returns the shell lines that start its watcher."""
    cluster, workload = objects.cluster, objects.workload
    rules = [rule("apps", "deployments/scale", "patch", [workload.name])]
    for body in granted(
        f"{workload.name}-idle", cluster.namespace, rules, [account(workload.account, cluster.namespace)]
    ):
        objects.add(body, "idle")
    scale = f"/apis/apps/v1/namespaces/{cluster.namespace}/deployments/{workload.name}/scale"
    arguments = shlex.join([FOLDER, "idle", scale, AWAKE_FILE, str(PORT if jupyter else 0)])
    return [
        _FIND_PYTHON,
        # It comes back after a `pkill python`.
        f'while :; do "$gpuyard_python" -I {arguments} || true; sleep 5; done &',
    ]
