"""What a team's pods may have. `gpuyard check` and the cluster's policies both go by these."""

from gpuyard.stack.model.plan import PoolPlan

BASELINE_CAPABILITIES = frozenset(
    {
        *("AUDIT_WRITE", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "MKNOD", "NET_BIND_SERVICE", "SETFCAP"),
        *("SETGID", "SETPCAP", "SETUID", "SYS_CHROOT"),
    }
)
"""Those of Kubernetes' Pod Security Standards, at the level `baseline`."""
GRANTED_CAPABILITIES = frozenset({"IPC_LOCK", "SYS_NICE", "SYS_PTRACE", "SYS_RESOURCE"})
"""What the templates of a team with `fastNetwork` may add. None of them leads out of the pod."""
HOSTNAME = "kubernetes.io/hostname"
ANY_NODE_KEYS = (
    "kubernetes.io/arch",
    "kubernetes.io/os",
    "topology.kubernetes.io/region",
    "topology.kubernetes.io/zone",
)
"""The labels that tell no pool from another."""


def network_containers(pool: PoolPlan) -> tuple[str, ...]:
    """Returns the names of the containers that a pool's fast network can add: one that waits for it, and its sidecar."""
    return ("await-installer", f"{pool.fast_network}-daemon") if pool.fast_network else ()
