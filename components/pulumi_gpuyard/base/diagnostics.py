"""Makes text from a cluster fit for Pulumi to print. Any member of a team can have written it."""

import pulumi

from gpuyard.base.text import harmless


def for_pulumi(text: str) -> str:
    """Spells out control codes, and Pulumi's own markup: it turns `<{%fg 1%}>` into a colour."""
    return harmless(text).replace("<{%", "<{\\x25")


def warn(text: str) -> None:
    pulumi.log.warn(for_pulumi(text))
