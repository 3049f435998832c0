"""Runs, destroys, repairs and reaps a stack, by the decisions that `gpuyard.plan.guards` makes."""
