"""What the cloud cannot deliver, and how the cluster's autoscaler says so."""

import secrets
import time
from dataclasses import dataclass

from gpuyard.clients.kube import Kube, Object, name_of, now
from gpuyard.platforms.gke.pools import GKE
from gpuyard.sandbox.nodes import NodeGroup
from gpuyard.stack.model.plan import PoolPlan

STOCK, QUOTA = "stock", "quota"
_IN_EVENTS = {STOCK: "GCE out of resources", QUOTA: "GCE quota exceeded"}
IN_REQUESTS = {
    STOCK: (
        "ResourcePoolExhausted",
        "Waiting for resources. Currently there are not enough resources available to fulfill the request. "
        "Expected time is indefinite.",
    ),
    QUOTA: ("QuotaExceeded", "Quota 'GPUS_PER_GPU_FAMILY' exceeded."),
}
"""The reason and message with which a queued request goes on waiting."""
_BACKOFF_SECONDS, _LOOP_SECONDS = 300, 3
_CAPACITIES = (f"{GKE}gke-spot", f"{GKE}gke-flex-start")


@dataclass(frozen=True)
class Shortage:
    pool: PoolPlan
    nodes: int
    """The most that the pool gets. Those that it already has stay."""
    cause: str

    def covers(self, group: NodeGroup) -> bool:
        selector = self.pool.node_selector
        if not selector:  # on an existing cluster
            return group.name.rpartition("-")[0] == self.pool.key
        # On Autopilot a pool is only its selector, and one for Spot adds a label to that of its on-demand twin.
        is_twin = group.name.startswith("auto-") and any(group.labels.get(k) != selector.get(k) for k in _CAPACITIES)
        return selector.items() <= group.labels.items() and not is_twin


class Supply:
    """The shortages of a sandbox. They hold for each of its clusters, also for one that is made later."""

    def __init__(self) -> None:
        self._shortages: dict[str, Shortage] = {}
        self.searches_zones = True
        """Whether a queued request may ask for several zones at once, which GKE does not allow everywhere."""
        self.skips_waits = False
        """Whether the queued request of a job with a list of pools expires at once, if its pool is out of stock."""

    def limit(self, pool: PoolPlan, nodes: int = 0, cause: str = STOCK) -> None:
        """Lets a pool, with all of its fallbacks, grow only to `nodes`."""
        self._shortages = self._shortages | {pool.key: Shortage(pool, nodes, cause)}

    def lift(self, *keys: str) -> None:
        """Ends the shortages of these pools, or of all."""
        self._shortages = {key: each for key, each in self._shortages.items() if keys and key not in keys}

    def shortage_of(self, group: NodeGroup) -> Shortage | None:
        return next((each for each in self._shortages.values() if each.covers(group)), None)


class ScaleUpEvents:
    """Tells a pod that its node cannot be had, in the events of GKE's autoscaler.

    A group that has failed is not tried again for five minutes. Off GKE, that is all that a pod is told.
    """

    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        self._failed_at: dict[str, float] = {}
        self._told: dict[str, tuple[float, Object]] = {}
        """By the pod's uid: when it last heard that nothing is being tried, and that event."""

    def refuse(self, pods: list[Object], causes: dict[str, str], zones: list[str]) -> None:
        """`causes` has every group that could take these pods, with why it cannot."""
        tried = [name for name in causes if time.monotonic() >= self._failed_at.get(name, 0)]
        self._failed_at |= dict.fromkeys(tried, time.monotonic() + _BACKOFF_SECONDS)
        for pod in pods:
            for name in tried:
                self._write(pod, "TriggeredScaleUp", f"pod triggered scale-up: [{{{name}}}]")
                if zones:
                    failure = f"Node scale up in zones {', '.join(zones)} associated with this pod failed"
                    risk = "Pod is at risk of not being scheduled."
                    self._write(pod, "FailedScaleUp", f"{failure}: {_IN_EVENTS[causes[name]]}. {risk}")
            at, event = self._told.get(uid := pod["metadata"]["uid"], (0, {}))
            if not event:
                resting = f"pod didn't trigger scale-up: {len(causes)} in backoff after failed scale-up"
                self._told[uid] = time.monotonic(), self._write(pod, "NotTriggerScaleUp", resting)
            elif time.monotonic() - at > _LOOP_SECONDS:
                again = {"count": event["count"] + 1, "lastTimestamp": now()}
                self._told[uid] = time.monotonic(), event | again
                self._kube.patch("events", event, again)

    def grant(self, pods: list[Object], group: NodeGroup) -> None:
        """Tells those of the pods that were refused that nodes are coming after all."""
        self._failed_at.pop(group.name, None)
        for pod in (each for each in pods if each["metadata"]["uid"] in self._told):
            del self._told[pod["metadata"]["uid"]]
            self._write(pod, "TriggeredScaleUp", f"pod triggered scale-up: [{{{group.name}}}]")

    def _write(self, pod: Object, reason: str, message: str) -> Object:
        about = {key: pod["metadata"][key] for key in ("name", "namespace", "uid")}
        event = {
            "metadata": {"name": f"{name_of(pod)}.{secrets.token_hex(8)}", "namespace": about["namespace"]},
            "involvedObject": {"apiVersion": "v1", "kind": "Pod", **about},
            "source": {"component": "cluster-autoscaler"},
            "type": "Warning" if reason == "FailedScaleUp" else "Normal",
            **dict.fromkeys(("firstTimestamp", "lastTimestamp"), now()),
        }
        return self._kube.create("events", event | {"reason": reason, "message": message, "count": 1})
