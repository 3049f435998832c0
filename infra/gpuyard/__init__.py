"""GPU clusters, storage and training jobs from a typed Pulumi stack file."""

__version__ = "0.2.0"
