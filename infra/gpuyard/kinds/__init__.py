"""One module per workload kind, found by being in this folder. `gpuyard.plan.kind.Kind` is the interface."""
