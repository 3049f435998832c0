"""Writes a new project, and the JSON Schema of a stack file."""
