"""Plain machines over SSH, as members of a group."""
