"""The shell lines of a pod that uses its pool's fast network."""

from gpuyard.stack.model.plan import PodPlan


def setup(pod: PodPlan) -> tuple[str, ...]:
    return pod.pool.network.setup if pod.on_fast_network else ()
