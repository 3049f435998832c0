"""What `ray start` demands of `startParams` and of a pod's memory. A pod that breaks it restarts for ever."""

import json
import re
from collections.abc import Iterator
from typing import Any

from packaging.version import Version

from gpuyard.base.findings import Finding, Rule
from gpuyard.base.keys import KeyPath
from gpuyard.base.text import nearest
from gpuyard.base.units import MIB, size
from gpuyard.base.versions import release_of
from gpuyard.kinds.ray.pods import DEFAULT_PORTS, port_of, written_at
from gpuyard.stack.model.plan import PodPlan, WorkloadPlan

FLAG = Rule("ray-start", "`startParams` must be flags of `ray start`, with valid values.")
PORT = Rule("ray-port", "The ports of a Ray pod must differ from each other, and the head's must be reachable.")
STORE = Rule("ray-object-store", "Ray's object store needs at least 75Mi, and must fit in the pod's `/dev/shm`.")

PORTS = {
    *DEFAULT_PORTS,
    "object-manager-port",
    "node-manager-port",
    "dashboard-agent-grpc-port",
    "runtime-env-agent-port",
}
NUMBERS = {*PORTS, "num-cpus", "num-gpus", "memory", "object-store-memory", "system-reserved-memory"}
SWITCHES = {
    *("head", "block", "no-redirect-output", "no-monitor", "enable-object-reconstruction", "ray-debugger-external"),
    *("disable-usage-stats", "enable-resource-isolation", "verbose"),
}
BOOLEANS = {"include-dashboard", "include-log-monitor"}
TEXTS = {
    *("address", "node-ip-address", "node-name", "redis-username", "redis-password", "redis-shard-ports", "resources"),
    *("worker-port-list", "dashboard-host", "plasma-directory", "object-spilling-directory", "autoscaling-config"),
    *("temp-dir", "system-config", "tracing-startup-hook", "labels", "labels-file", "system-reserved-cpu"),
    *("cgroup-path", "log-style", "log-color"),
}
"""With the three above, the flags of Ray 2.54. A test holds them to its source."""
_KNOWN = NUMBERS | SWITCHES | BOOLEANS | TEXTS
_REMOVED = {"gcs-server-port", "redis-max-memory", "dashboard-grpc-port", "storage"}
_REMOVED |= {"plasma-store-socket-name", "raylet-socket-name"}
"""Flags that some release since 2.9 had, and 2.49 has not."""
_HEAD_ONLY = ("head", "port", "redis-shard-ports", "include-dashboard", "system-config")
_YES, _NO = ("1", "true", "t", "yes", "y", "on"), ("0", "false", "f", "no", "n", "off")
_OWN_RESOURCES = ("CPU", "GPU", "memory", "object_store_memory", "node:__internal_head__")
_LEAST_STORE, _SLOW_STORE = 75 * MIB, 10**10
"""Ray puts a store of up to the second size on disk if `/dev/shm` is too small, and refuses a larger one."""
_LONGEST_TEMP_DIR = 107 - len("/session_2026-01-01_00-00-00_000000_1/sockets/plasma_store")


def of_cluster(workload: WorkloadPlan, runs_jobs: bool) -> Iterator[Finding]:
    scales = any(pod.min_replicas < pod.replicas for pod in workload.pods)
    for pod in workload.working_pods:
        start = _Start(workload, pod, scales)
        if unreadable := [finding for flag in start.flags for finding in start.flag(flag)]:
            yield from unreadable
            continue
        yield from (*start.ports(), *start.object_store(), *start.visible_gpus())
        if pod.role == "head":
            yield from start.reachable(runs_jobs)


class _Start:
    """One pod's `ray start`."""

    def __init__(self, workload: WorkloadPlan, pod: PodPlan, scales: bool) -> None:
        self.workload, self.pod, self.scales = workload, pod, scales
        given = pod.spec.start_params.items()
        self.flags = {flag: value for flag, value in given if value.lower() != "false" or flag == "include-dashboard"}
        """KubeRay leaves out any other flag that is false."""

    def at(self, flag: str) -> KeyPath:
        return written_at(self.workload, self.pod, "start_params", flag)

    def flag(self, flag: str) -> Iterator[Finding]:
        at, value = self.at(flag), self.flags[flag]
        if flag not in _KNOWN:
            yield from self._unknown(flag)
        elif flag in _HEAD_ONLY and self.pod.role != "head":
            edit = {at: None} | ({} if flag == "head" else {(*self.workload.path, "head", "startParams", flag): value})
            yield FLAG.error(at, "only the head takes this flag, and here the workers get it", edit=edit)
        elif flag in SWITCHES and value.lower() != "true":
            yield FLAG.error(at, "this flag is a switch, so it is true or false", edit={at: value.lower() not in _NO})
        elif flag in BOOLEANS and value.strip().lower() not in (*_YES, *_NO):
            yield FLAG.error(at, f"{value!r} is neither true nor false", edit={at: True})
        elif flag in NUMBERS and _number(value) is None:
            meant = _meant_number(value)
            message = f"Ray takes a whole number here{', in bytes' * ('memory' in flag)}, not {value!r}"
            yield FLAG.error(at, message, "" if meant else "write one", {at: meant} if meant else None)
        elif flag in TEXTS and flag != "log-color" and value.lower() == "true":
            yield FLAG.error(at, "this flag needs a value, and KubeRay passes none for true", "write the value")
        elif flag in ("resources", "system-config"):
            yield from self._json(flag)
        elif flag == "temp-dir" and self.pod.role == "head" and (value[:1] != "/" or len(value) > _LONGEST_TEMP_DIR):
            message = f"Ray keeps sockets here, so it needs an absolute path of at most {_LONGEST_TEMP_DIR} characters"
            yield FLAG.error(at, message, "or write such a path", {at: None})

    def _unknown(self, flag: str) -> Iterator[Finding]:
        at, version = self.at(flag), release_of(self.workload.ray_version or "")
        if flag in _REMOVED and version < Version("2.49"):
            return
        meant = None if flag in _REMOVED else nearest(flag, _KNOWN)
        fix = f"or write {meant}" if meant else ""
        if version < Version("2.55") or flag in _REMOVED:
            yield FLAG.error(at, f"Ray {version} has no flag --{flag}", fix, {at: None})
        else:
            yield FLAG.warning(at, f"Ray 2.54 has no flag --{flag}; {version} may have it", fix, {at: None})

    def _json(self, flag: str) -> Iterator[Finding]:
        at, text = self.at(flag), self.flags[flag]
        if not isinstance(value := _parsed(text), dict):
            # KubeRay's own examples quote it once more, for the shell. gpuyard does that itself.
            inner = value if isinstance(value, str) else text.strip().strip("'")
            edit = {at: inner} if isinstance(_parsed(inner), dict) else None
            fix = "" if edit else """write it as '{"name": 1}'"""
            yield FLAG.error(at, "Ray takes a JSON object here, with no quotes of its own around it", fix, edit)
            return
        for name, amount in value.items() if flag == "resources" else ():
            whole = isinstance(amount, int) or (isinstance(amount, float) and amount.is_integer() and not self.scales)
            if name in _OWN_RESOURCES:
                fix = "take it out; the pod's cpu, gpus and memory set Ray's own resources"
                yield FLAG.error(at, f"{name} is one of Ray's own resources", fix)
            elif not whole or not 0 <= amount <= 10**14:
                message = f"a node has a whole number of a resource, and {name} is {json.dumps(amount)}"
                yield FLAG.error(at, message, "write a number without quotes or a decimal point")

    def ports(self) -> Iterator[Finding]:
        written = {flag: _number(self.flags[flag]) or 0 for flag in sorted(PORTS & self.flags.keys())}
        # Ray also keeps the client's port, if it has the client's packages. That is not known here.
        unused = {"ray-client-server-port", *([] if self.pod.role == "head" else ["port"])}
        ports = {flag: port for flag, port in DEFAULT_PORTS.items() if flag not in unused} | written
        for flag, port in written.items():
            least = 1024 if flag.startswith(("min-", "max-", "ray-client", "runtime-env")) else 1
            if not least <= port <= 65535 and (port or flag == "ray-client-server-port"):
                yield PORT.error(self.at(flag), f"this port is from {least} to 65535", edit={self.at(flag): None})
                return
        first, last = ports.pop("min-worker-port"), ports.pop("max-worker-port")
        bounds: list[str] = [flag for flag in ("max-worker-port", "min-worker-port") if flag in written]
        if last and last <= first:
            message = f"max-worker-port, {last}, must be above min-worker-port, {first}"
            yield PORT.error(self.at(bounds[0]), message, edit=dict.fromkeys(map(self.at, bounds)))
            return
        workers: Any = range(first, last + 1)
        if "worker-port-list" in self.flags:
            workers, bounds = (
                [_number(each) or 0 for each in self.flags["worker-port-list"].split(",")],
                ["worker-port-list"],
            )
            if len(set(workers)) < len(workers) or not all(1024 <= port <= 65535 for port in workers):
                message = "this is a list of different ports from 1024 to 65535, with commas between"
                yield PORT.error(self.at(bounds[0]), message, edit={self.at(bounds[0]): None})
                return
        for flag, port in ports.items():
            rivals = [other for other in ports if other != flag and ports[other] == port]
            blamed = [each for each in (flag, *(rivals or bounds)) if each in self.flags]
            if port and (rivals or port in workers) and blamed:
                other = rivals[0] if rivals else "the worker processes"
                message = f"port {port} is used both for {flag} and for {other}"
                yield PORT.error(self.at(blamed[0]), message, "or choose another", dict.fromkeys(map(self.at, blamed)))
                return

    def reachable(self, runs_jobs: bool) -> Iterator[Finding]:
        """Judges the head's flags that decide whether the autoscaler, KubeRay and the user find it."""
        if self.scales and port_of(self.pod, "port") != DEFAULT_PORTS["port"]:
            at = self.at("port")
            yield PORT.error(at, "Ray's autoscaler looks for the head only on port 6379", edit={at: None})
        hidden = {
            "include-dashboard": self.flags.get("include-dashboard", "").strip().lower() in _NO,
            "dashboard-host": self.flags.get("dashboard-host") in ("localhost", "127.0.0.1", "::1"),
        }
        for at in (self.at(flag) for flag, hides in hidden.items() if hides and runs_jobs):
            yield PORT.error(at, "a job is submitted through the dashboard, from another pod", edit={at: None})
        for flag in ("dashboard-port", "ray-client-server-port"):
            if port_of(self.pod, flag) != DEFAULT_PORTS[flag]:
                message = f"gpuyard open and workspaces look for the head on port {DEFAULT_PORTS[flag]}"
                yield PORT.warning(self.at(flag), message, edit={self.at(flag): None})

    def object_store(self) -> Iterator[Finding]:
        pod, memory, shm = self.pod, self.pod.requests.memory, self.pod.shm
        if "object-store-memory" not in self.flags:
            yield from self._default_store()
            return
        at, store = self.at("object-store-memory"), _number(self.flags["object-store-memory"]) or 0
        if store < _LEAST_STORE:
            yield STORE.error(at, f"this is in bytes, and Ray needs at least {_LEAST_STORE}", edit={at: None})
        elif "plasma-directory" in self.flags or pod.spec.pod_patch:  # either can put it anywhere
            return
        elif shm and shm < store and not 0 < memory <= store:  # the rule `shm` refuses one that takes all the memory
            rounded = -(-store // MIB) * MIB
            edit = {pod.at("shm"): size(rounded)} if not 0 < memory <= rounded else {at: str(shm)}
            message = f"the store is larger than /dev/shm, {size(shm)}"
            if store > _SLOW_STORE and not pod.env.get("RAY_OBJECT_STORE_ALLOW_SLOW_STORAGE"):
                yield STORE.error(at, message, edit=edit)
            else:
                yield STORE.warning(at, f"{message}, so Ray keeps it on disk, which is slow", edit=edit)

    def _default_store(self) -> Iterator[Finding]:
        pod, store = self.pod, self.pod.requests.memory * 3 // 10
        if not store or pod.spec.pod_patch or "RAY_DEFAULT_OBJECT_STORE_MEMORY_PROPORTION" in pod.env:
            return
        if store < _LEAST_STORE and pod.spec.memory:
            message = "Ray's object store gets 30% of the memory, and needs 75Mi"
            yield STORE.error(pod.at("memory"), message, edit={pod.at("memory"): "2Gi"})
        elif pod.spec.shm and pod.shm < min(store, _SLOW_STORE) and "plasma-directory" not in self.flags:
            message = "Ray's object store, 30% of the memory, does not fit here, so Ray keeps it on disk, which is slow"
            yield STORE.warning(pod.at("shm"), message, edit={pod.at("shm"): None})

    def visible_gpus(self) -> Iterator[Finding]:
        listed, count = (
            self.pod.env.get("CUDA_VISIBLE_DEVICES"),
            _number(self.flags.get("num-gpus", str(self.pod.gpus))),
        )
        nvidia = self.pod.pool.spec.gpu_resource.startswith("nvidia.com/")
        if listed is not None and nvidia and (count or 0) > (visible := len(listed.split(",")) if listed else 0):
            at = written_at(self.workload, self.pod, "env", "CUDA_VISIBLE_DEVICES")
            message = f"Ray starts with {count} GPUs, but this variable lets it see only {visible}"
            yield FLAG.error(at, message, "since Ray sets it for each task", {at: None})


def _number(text: str) -> int | None:
    """Reads a number that is not negative, as Python does for Ray."""
    return int(text) if re.fullmatch(r"\s*\+?[0-9](_?[0-9]){0,30}\s*", text) else None


def _meant_number(text: str) -> int | None:
    """Returns the whole number for a size such as 10Gi, or for a fraction."""
    match = re.fullmatch(r"([0-9]{1,12}(?:\.[0-9]+)?) *(?:([KMGT])(i?)B?)?", text.strip())
    if not match:
        return None
    power = " KMGT".index(match[2] or " ")
    return max(int(float(match[1]) * (1024 if match[3] else 1000) ** power), 1)


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None
