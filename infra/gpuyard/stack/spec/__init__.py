"""The stack file: reading it as Pulumi does, and its sections as pydantic models."""
