"""One module per workload kind, with its keys, its rules and its objects. `gpuyard.plan.kind.Kind` is the interface.

`kind: torch-job` is the class `TorchJob` in `torch_job.py`, and is found by being in this folder.
"""
