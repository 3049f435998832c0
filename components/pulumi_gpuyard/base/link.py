"""One extra network interface of a pool's nodes."""

from dataclasses import dataclass

import pulumi


@dataclass(frozen=True)
class Link:
    """One extra NIC."""

    network: pulumi.Input[str]
    subnet: pulumi.Input[str]
    mode: str
