"""What each GPUDirect transport consists of, after Google's container-engine-accelerators."""

from dataclasses import dataclass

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
