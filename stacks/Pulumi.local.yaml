# Trains on any small CPU cluster. For kind: `kind create cluster`, then `gpuyard run -s local`.
config:
  gpuyard:cluster:
    kind: existing
    context: kind-kind
  gpuyard:volumes:
    results:
      kind: claim
      size: 1Gi
      accessMode: once  # both pods then run on one node
  gpuyard:workloads:
    train:
      kind: torch-job
      image: python:3.12-slim
      setup:
        - python -c 'import torch' 2>/dev/null || pip install numpy torch --index-url https://download.pytorch.org/whl/cpu
      code: examples/train
      command: torchrun with_torchrun.py --out /results/$GPUYARD_RUN_ID
      nodes: 2
      cpu: 500m
      memory: 2Gi
      retries: 1
      timeLimit: 30m
      volumes: [results]
