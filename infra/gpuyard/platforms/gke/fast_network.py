"""What a pod needs in order to use GPUDirect. It applies to a pod that has all of its node's GPUs."""

import json

from gpuyard.platforms.gke.gpudirect import HOST_BIN, TRANSPORTS, host_volumes, installer, mounts, network_names
from gpuyard.stack.manifests import Manifest, code
from gpuyard.stack.manifests.driver import LIBRARIES
from gpuyard.stack.manifests.images import images_in
from gpuyard.stack.model.plan import NetworkNeeds, PodPlan, PodSettings, PoolPlan
from gpuyard.stack.resolve.team_pods import network_containers

_SETUP = {
    "tcpxo": [f"NCCL_LIB_DIR={LIBRARIES} source {LIBRARIES}/nccl-env-profile.sh"],
    "rdma": ["source /usr/local/gib/scripts/set_nccl_env.sh"],
}
_ENV = {
    "tcpx": {
        "NCCL_SOCKET_IFNAME": "eth0",
        "NCCL_CROSS_NIC": "0",
        "NCCL_PROTO": "Simple",
        "NCCL_NET_GDR_LEVEL": "PIX",
        "NCCL_NSOCKS_PERTHREAD": "4",
        "NCCL_SOCKET_NTHREADS": "1",
        "NCCL_BUFFSIZE": "4194304",
        "NCCL_DYNAMIC_CHUNK_SIZE": "524288",
        "NCCL_GPUDIRECTTCPX_CTRL_DEV": "eth0",
        "NCCL_GPUDIRECTTCPX_SOCKET_IFNAME": "eth1,eth2,eth3,eth4",
        "NCCL_GPUDIRECTTCPX_UNIX_CLIENT_PREFIX": "/run/tcpx",
        "NCCL_GPUDIRECTTCPX_PROGRAM_FLOW_STEERING_WAIT_MICROS": "500000",
        "NCCL_GPUDIRECTTCPX_TX_BINDINGS": "eth1:8-21,112-125;eth2:8-21,112-125;eth3:60-73,164-177;eth4:60-73,164-177",
        "NCCL_GPUDIRECTTCPX_RX_BINDINGS": "eth1:22-35,126-139;eth2:22-35,126-139;eth3:74-87,178-191;eth4:74-87,178-191",
    },
    "tcpxo": {"NCCL_FASTRAK_LLCM_DEVICE_DIRECTORY": "/dev/aperture_devices"},
}
_DAEMONS = {
    "tcpx": [
        *("/tcpgpudmarxd/build/app/tcpgpudmarxd", "--gpu_nic_preset", "a3vm", "--gpu_shmem_type", "fd"),
        *("--uds_path", "/run/tcpx", "--setup_param", r"\"--verbose 128 2 0 \""),
    ],
    "tcpxo": ["bash", "/fts/entrypoint_rxdm_container.sh", "--num_hops=2"],
}
_SHARED = {
    "tcpx": ("/run/tcpx", "/run/tcpx"),
    "tcpxo": ("/dev/aperture_devices", "/dev/aperture_devices"),
    "rdma": (f"{HOST_BIN}/gib", "/usr/local/gib"),
}
"""One host folder per transport, and where the main container sees it."""
_INSTALLED = {
    "tcpx": "nvidia/lib64/libnccl-net.so",
    "tcpxo": "nvidia/lib64/nccl-env-profile.sh",
    "rdma": "gib/scripts/set_nccl_env.sh",
}
"""A file that the installer leaves on a node."""
WAIT = """\
until since=$(stat -c %Z "$1" 2>/dev/null) && [ $(($(date +%s) - since)) -ge 30 ]; do
  echo "gpuyard: waiting for the node's GPUDirect installer"; sleep 5
done"""
"""Waits until a file is there, and half a minute more, in which the installer copies the rest and starts its helper."""


def needs(pool: PoolPlan) -> NetworkNeeds:
    if not (kind := pool.fast_network):
        return NetworkNeeds()
    # GKE makes a pod request these for each network that it attaches to.
    nics = tuple(f"networking.gke.io.networks/{name}{suffix}" for name in network_names(pool) for suffix in ("", ".IP"))
    return NetworkNeeds(tuple(_SETUP.get(kind, ())), nics, tuple(images_in(installer(pool))))


def settings(pod: PodPlan, in_team: bool) -> PodSettings:
    if not (pod.on_fast_network and (kind := pod.pool.fast_network)):
        return PodSettings()
    return PodSettings(_ENV.get(kind, {}), ("IPC_LOCK",), patch=_patch(pod, kind, in_team))


def _patch(pod: PodPlan, kind: str, in_team: bool) -> Manifest:
    """Returns the patch that attaches a pod to its pool's fast network."""
    networks = enumerate(["default", *network_names(pod.pool)])
    annotations = {
        "networking.gke.io/default-interface": "eth0",
        "networking.gke.io/interfaces": json.dumps(
            [{"interfaceName": f"eth{n}", "network": name} for n, name in networks]
        ),
    }
    on_host, in_pod = _SHARED[kind]
    waiter, daemon = network_containers(pod.pool)
    # RDMA's folder holds programs that the node's next pod runs too, and that may be another team's.
    access = {"readOnly": True} if in_team and kind == "rdma" else {}
    main = {"name": "main", "volumeMounts": [each | access for each in mounts(gpudirect=in_pod)]}
    spec = {"containers": [main], "volumes": host_volumes(gpudirect=on_host)}
    # A new node takes this pod and the installer's at the same time.
    wait = ["sh", "-c", WAIT.replace("$", "$$"), "sh", f"/host-bin/{_INSTALLED[kind]}"]
    on_node = [{"name": "host-bin", "mountPath": "/host-bin", "readOnly": True}]
    spec["volumes"] += host_volumes(**{"host-bin": HOST_BIN})
    spec["initContainers"] = [code.step(waiter, TRANSPORTS[kind].installer, wait, on_node)]
    if image := TRANSPORTS[kind].sidecar:
        devices = [*(f"nvidia{n}" for n in range(pod.gpus)), "nvidiactl", "nvidia-uvm"]
        devices += ["dmabuf_import_helper"] if kind == "tcpxo" else []
        annotations[f"devices.gke.io/container.{daemon}"] = "".join(f"- path: /dev/{name}\n" for name in devices)
        spec["volumes"] += host_volumes(nvidia=f"{HOST_BIN}/nvidia/lib64", sys="/sys", procsys="/proc/sys")
        spec["initContainers"] += [
            {
                "name": daemon,
                "image": image,
                "command": _DAEMONS[kind],
                "restartPolicy": "Always",  # a sidecar, which does not keep a finished job alive
                "env": [{"name": "LD_LIBRARY_PATH", "value": LIBRARIES}],
                "securityContext": {"capabilities": {"add": ["NET_ADMIN", "NET_BIND_SERVICE"]}},
                "volumeMounts": mounts(nvidia=LIBRARIES, sys="/hostsysfs", procsys="/hostprocsysfs", gpudirect=in_pod),
            }
        ]
    return {"metadata": {"annotations": annotations}, "spec": spec}
