"""GPUDirect on a pool's nodes, after Google's container-engine-accelerators: its networks and its installer."""

from dataclasses import dataclass

from gpuyard.stack.manifests import Manifest, manifest
from gpuyard.stack.model.names import POOL_LABEL, digest
from gpuyard.stack.model.plan import PoolPlan

HOST_BIN = "/home/kubernetes/bin"
_PAUSE = "registry.k8s.io/pause:3.10"
_INJECTOR = (
    "gcr.io/gke-release/nri-device-injector@sha256:6e79483d52abdc28454bf186320b10a56b0f117a10e8d65d5c74dbb821a76970"
)
_INSTALL = {
    "tcpx": "bash /scripts/container_entry.sh install --install-nccl",
    "tcpxo": "bash /scripts/container_entry.sh install --install-nccl",
    "rdma": "bash /scripts/container_entry.sh install; mkdir -p /host-bin/gib; cp -r /var/lib/gib/. /host-bin/gib",
}
_ON_THE_HOST = {
    "tcpx": "sysctl -w net.core.optmem_max=131072",
    # Lets the daemons talk, loads their kernel module, and shows each of Google's aperture devices (1ae0:0084).
    "tcpxo": """\
iptables -C INPUT -p tcp -j ACCEPT || iptables -I INPUT -p tcp -j ACCEPT
modprobe import-helper
for address in $(lspci -Dn -d 1ae0:0084 | cut -d' ' -f1); do
  shown=/dev/aperture_devices/$address
  mkdir -p "$shown"
  mountpoint -q "$shown" || mount --bind "$(readlink -f "/sys/bus/pci/devices/$address")" "$shown"
  chmod -R a+r "$shown"
  chmod a+rw "$shown"/resource*
done""",
}
_IMAGES = "us-docker.pkg.dev/gce-ai-infra"


@dataclass(frozen=True)
class Transport:
    nics: tuple[str, ...]
    """The device mode of each extra NIC, from eth1 on."""
    mtu: int
    installer: str
    sidecar: str | None = None
    """Its version must match the installer's."""


TRANSPORTS = {
    "tcpx": Transport(
        ("NetDevice",) * 4,
        8244,
        f"{_IMAGES}/gpudirect-tcpx/nccl-plugin-gpudirecttcpx-dev:v3.1.9",
        f"{_IMAGES}/gpudirect-tcpx/tcpgpudmarxd-dev:v2.0.12",
    ),
    "tcpxo": Transport(
        ("NetDevice",) * 8,
        8244,
        f"{_IMAGES}/gpudirect-tcpxo/nccl-plugin-gpudirecttcpx-dev:v1.0.15",
        f"{_IMAGES}/gpudirect-tcpxo/tcpgpudmarxd-dev:v1.0.21",
    ),
    "rdma": Transport(("NetDevice", *("RDMA",) * 8), 8896, f"{_IMAGES}/gpudirect-gib/nccl-plugin-gib:v1.1.1"),
}


def network_names(pool: PoolPlan) -> list[str]:
    """Returns the names of a pool's extra networks, from eth1 on.

    GKE names Unix sockets after them, so they stay short.
    """
    count = len(TRANSPORTS[pool.fast_network].nics) if pool.fast_network else 0
    return [f"{pool.key[:20].rstrip('-')}-{digest(pool.name)}-{index + 1}" for index in range(count)]


def host_volumes(**paths: str) -> list[Manifest]:
    return [{"name": name, "hostPath": {"path": path}} for name, path in paths.items()]


def mounts(**paths: str) -> list[Manifest]:
    return [{"name": name, "mountPath": path} for name, path in paths.items()]


def installer(pool: PoolPlan) -> Manifest:
    """Copies NCCL and its plugin to where GKE mounts the driver from, then stays to hand GPUs to the sidecar."""
    kind = pool.fast_network or ""
    transport = TRANSPORTS[kind]
    root = {"securityContext": {"privileged": True}, "resources": {"requests": {"cpu": "150m"}}}
    source = "gib" if kind == "rdma" else kind
    script = (
        f"{_INSTALL[kind]}; mkdir -p /host-bin/nvidia/lib64; cp -r /var/lib/{source}/lib64/. /host-bin/nvidia/lib64"
    )
    steps = [
        root
        | {"name": "install", "image": transport.installer, "command": ["sh", "-ec", script]}
        | {"volumeMounts": mounts(bin="/host-bin", lib="/var/lib")}
    ]
    if kind in _ON_THE_HOST:
        command = ["nsenter", "--all", "--target=1", "sh", "-ec", _ON_THE_HOST[kind].replace("$", "$$")]
        steps.insert(0, root | {"name": "prepare", "image": transport.installer, "command": command})
    stays: Manifest = {"name": "pause", "image": _PAUSE}
    if transport.sidecar:
        stays = root | {
            "name": "device-injector",
            "image": _INJECTOR,
            "volumeMounts": mounts(dev="/dev", nri="/var/run/nri"),
        }
    labels = {"gpuyard.io/installer": pool.name}
    pod = {
        "nodeSelector": {POOL_LABEL: pool.name},
        "tolerations": [{"operator": "Exists"}],
        "priorityClassName": "system-node-critical",
        "hostNetwork": True,
        "hostPID": True,
        "initContainers": steps,
        "containers": [stays],
        "volumes": host_volumes(bin=HOST_BIN, lib="/var/lib", dev="/dev", nri="/var/run/nri"),
    }
    metadata = {"namespace": "kube-system", "annotations": {"pulumi.com/skipAwait": "true"}}
    spec = {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}
    return manifest("apps/v1", "DaemonSet", f"gpudirect-{pool.name}", metadata, spec=spec)
