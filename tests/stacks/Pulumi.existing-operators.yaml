# Queues on a cluster that already runs both operators.
config:
  gpuyard:cluster: {kind: existing, context: research}
  gpuyard:operators:
    kuberay: {install: existing}
    kueue: {install: existing}
  gpuyard:pools:
    amd:
      gpuResource: amd.com/gpu
      gpusPerNode: 4
      maxNodes: 2
      nodeSelector: {accelerator: mi300}
      tolerations: [{key: dedicated, value: ml}]
      extraResources: {rdma/hca: 1}
  gpuyard:queues:
    all: {gpus: {amd: 8}}
  gpuyard:workloads:
    ray: {kind: ray-job, image: "rayproject/ray:2.54.0", command: "true", nodes: 2, queue: all}
    torch: {kind: torch-job, image: "python:3.12", command: "true", nodes: 2, queue: all, priority: -5}
