"""Wakes a workspace that has stopped for idleness, and keeps it awake while someone is connected."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator

from gpuyard.access.connection import LiveStack
from gpuyard.access.doctor.diagnosis import examine
from gpuyard.access.phases import ASLEEP, CRASHED, ENDED, RUNNING, WorkloadStatus
from gpuyard.access.pods import PodMember, earlier_members, members_of, running_members
from gpuyard.access.snapshot import Snapshot
from gpuyard.agent.api import SERVER_KINDS
from gpuyard.base.errors import GpuyardError
from gpuyard.clients.kube import holds
from gpuyard.stack.manifests.workspace import AWAKE_FILE, IDLE_VARIABLE

_BEAT_SECONDS = 10
_EXAMINE_SECONDS = 15


def awake_members(live: LiveStack, key: str, say: Callable[[str], None], ready: bool = False) -> list[PodMember]:
    """Returns a workload's running pods, or with `ready` those that answer.

    A workspace that is asleep is woken. A workspace or a service that is starting is waited for, unless it is broken.
    """
    said, examined, stack = "", time.monotonic(), live.plan.config.address
    while True:
        snapshot = Snapshot(live)
        current = snapshot.workloads[key]
        serves = current.owner and (current.owner["kind"] in SERVER_KINDS or live.workload(key).spec.is_manual)
        if not current.owner or not serves or current.phase in (CRASHED, *ENDED):
            return running_members(live.kube, current, stack)
        if current.phase == ASLEEP:
            live.kube.patch("deployments", current.owner, {"spec": {"replicas": 1}}, "scale")
        elif found := _usable(live, current, ready):
            return found
        if said != (said := _progress(current)):
            say(said)
        if time.monotonic() - examined > _EXAMINE_SECONDS:
            examined = time.monotonic()
            awaited = (key, *live.workload(key).services)
            for problem in (each for each in examine(snapshot) if each.workload in awaited and each.state == "broken"):
                raise GpuyardError(f"{problem.workload} cannot start. {problem.cause}", problem.fix)
        time.sleep(1)


def _usable(live: LiveStack, current: WorkloadStatus, ready: bool) -> list[PodMember]:
    if ready and current.owner and current.owner["kind"] != "Deployment" and current.phase != RUNNING:
        return []  # another rank can be ready a moment before the first, which alone has the port
    versions = members_of(live.kube, current), earlier_members(live.kube, current)
    new, old = ([each for each in members if each.running and _serves(each, ready)] for members in versions)
    return new or old


def _serves(member: PodMember, ready: bool) -> bool:
    main = [each for each in member.pod["status"].get("containerStatuses", []) if each["name"] == "main"]
    return holds(member.pod, "Ready") if ready else any("running" in each["state"] for each in main)


def _progress(current: WorkloadStatus) -> str:
    if current.phase == ASLEEP:
        return f"Waking {current.key}."
    return f"{current.key}: {current.phase}" + (f" ({current.detail})" if current.detail else "")


@contextlib.contextmanager
def kept_awake(member: PodMember) -> Iterator[None]:
    """Keeps telling a workspace that someone is there. A process would not do: it can outlive its client."""
    done = threading.Event()

    def beat() -> None:
        while not done.is_set():
            with contextlib.suppress(GpuyardError):
                member.run(["sh", "-c", f": > {AWAKE_FILE}"], _BEAT_SECONDS)
            done.wait(pause)

    variables = {each["name"]: each.get("value") for each in member.pod["spec"]["containers"][0].get("env", [])}
    if limit := variables.get(IDLE_VARIABLE):
        pause = min(int(limit) / 4, 60)
        threading.Thread(target=beat, daemon=True).start()
    try:
        yield
    finally:
        done.set()
