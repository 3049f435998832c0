"""The sorts of cluster that a stack can be on. `choice` lists them."""
