"""The variables that tell each node of a multi-node job its place."""

from typing import TypeVar

MASTER_PORT = 29500

Rank = TypeVar("Rank")


def rank_variables(nodes: int, rank: Rank, master: str, gpus: int, port: int = MASTER_PORT) -> dict[str, str | Rank]:
    """Returns the rank variables:

    Kubeflow PyTorchJob's four, in which `WORLD_SIZE` counts nodes, and torchrun's `PET_` ones.
    """
    values: dict[str, str | Rank] = {
        "NNODES": str(nodes),
        "NODE_RANK": rank,
        "NPROC_PER_NODE": str(gpus or 1),
        "MASTER_ADDR": master,
        "MASTER_PORT": str(port),
    }
    return {
        "WORLD_SIZE": str(nodes),
        "RANK": rank,
        **values,
        **{f"PET_{name}": value for name, value in values.items()},
    }
