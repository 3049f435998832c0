"""The shell lines of a pod that uses its pool's fast network."""

<<<<<<<< HEAD:infra/gpuyard/platforms/gke/fast_network.py
import json

from gpuyard.platforms.gke.gpudirect import HOST_BIN, TRANSPORTS, host_volumes, installer, mounts, network_names
from gpuyard.stack.manifests import Manifest, code
from gpuyard.stack.manifests.driver import LIBRARIES
from gpuyard.stack.manifests.images import images_in
from gpuyard.stack.model.plan import NetworkNeeds, PodPlan, PodSettings, PoolPlan
========
from gpuyard.stack.model.plan import PodPlan
>>>>>>>> upper:infra/gpuyard/stack/manifests/fast_network.py


<<<<<<<< HEAD:infra/gpuyard/platforms/gke/fast_network.py

def needs(pool: PoolPlan) -> NetworkNeeds:
    if not (kind := pool.fast_network):
        return NetworkNeeds()
    # GKE makes a pod request these for each network that it attaches to.
    nics = tuple(f"networking.gke.io.networks/{name}{suffix}" for name in network_names(pool) for suffix in ("", ".IP"))
    return NetworkNeeds(tuple(_SETUP.get(kind, ())), nics, tuple(images_in(installer(pool))))


def settings(pod: PodPlan) -> PodSettings:
    if not (pod.on_fast_network and (kind := pod.pool.fast_network)):
        return PodSettings()
    return PodSettings(_ENV.get(kind, {}), ("IPC_LOCK",), patch=_patch(pod, kind))


def _patch(pod: PodPlan, kind: str) -> Manifest:
    """Returns the patch that attaches a pod to its pool's fast network."""
    networks = enumerate(["default", *network_names(pod.pool)])
    annotations = {
        "networking.gke.io/default-interface": "eth0",
        "networking.gke.io/interfaces": json.dumps(
            [{"interfaceName": f"eth{n}", "network": name} for n, name in networks]
        ),
    }
    on_host, in_pod = _SHARED[kind]
    main = {"name": "main", "volumeMounts": mounts(gpudirect=in_pod)}
    spec = {"containers": [main], "volumes": host_volumes(gpudirect=on_host)}
    # A new node takes this pod and the installer's at the same time.
    wait = ["sh", "-c", WAIT.replace("$", "$$"), "sh", f"/host-bin/{_INSTALLED[kind]}"]
    on_node = [{"name": "host-bin", "mountPath": "/host-bin", "readOnly": True}]
    spec["volumes"] += host_volumes(**{"host-bin": HOST_BIN})
    spec["initContainers"] = [code.step("await-installer", TRANSPORTS[kind].installer, wait, on_node)]
    if image := TRANSPORTS[kind].sidecar:
        devices = [*(f"nvidia{n}" for n in range(pod.gpus)), "nvidiactl", "nvidia-uvm"]
        devices += ["dmabuf_import_helper"] if kind == "tcpxo" else []
        annotations[f"devices.gke.io/container.{kind}-daemon"] = "".join(f"- path: /dev/{name}\n" for name in devices)
        spec["volumes"] += host_volumes(nvidia=f"{HOST_BIN}/nvidia/lib64", sys="/sys", procsys="/proc/sys")
        spec["initContainers"] += [
            {
                "name": f"{kind}-daemon",
                "image": image,
                "command": _DAEMONS[kind],
                "restartPolicy": "Always",  # a sidecar, which does not keep a finished job alive
                "env": [{"name": "LD_LIBRARY_PATH", "value": LIBRARIES}],
                "securityContext": {"capabilities": {"add": ["NET_ADMIN", "NET_BIND_SERVICE"]}},
                "volumeMounts": mounts(nvidia=LIBRARIES, sys="/hostsysfs", procsys="/hostprocsysfs", gpudirect=in_pod),
            }
        ]
    return {"metadata": {"annotations": annotations}, "spec": spec}
========
def setup(pod: PodPlan) -> tuple[str, ...]:
    return pod.pool.network.setup if pod.on_fast_network else ()
>>>>>>>> upper:infra/gpuyard/stack/manifests/fast_network.py
