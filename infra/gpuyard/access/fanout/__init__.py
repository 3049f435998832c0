"""Runs commands, reads logs and probes on all ranks of a job at once, be they pods or SSH hosts."""
