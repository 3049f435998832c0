"""The disks behind nodes and claims, as far as prices and quotas depend on them."""

FREE_IOPS, FREE_MIBPS = 3000, 140
"""What the price of a Hyperdisk's capacity includes."""


def hyperdisk_performance(gib: int) -> tuple[int, int]:
    """Returns the IOPS and the MiB/s that Google provisions, and bills, for a Hyperdisk of more than 6 GiB."""
    return min(FREE_IOPS + 6 * gib, 160_000), min(FREE_MIBPS + 3 * gib // 2, 2400)
