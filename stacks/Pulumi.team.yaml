# Two teams share one pool. A job starts only when all of it fits its team's quota.
config:
  gcp:project: my-project
  gpuyard:cluster:
    location: us-central1
  gpuyard:pools:
    a100:
      gpu: a100
      gpusPerNode: 4
      maxNodes: 3
  gpuyard:queues:
    research:
      gpus: {a100: 8}
    product:
      gpus: {a100: 4}
  gpuyard:volumes:
    data:
      kind: bucket
  gpuyard:workloads:
    prepare:
      kind: job
      image: pytorch/pytorch:2.5.1-cuda12.4-cudnn9-runtime
      command: mkdir -p /data/runs
      gpus: 0
      volumes: [data]
    baseline:
      extends: prepare
      kind: torch-job
      code: examples/train
      command: torchrun with_torchrun.py --out /data/runs/$GPUYARD_RUN_ID
      gpus: 4
      nodes: 2
      after: [prepare]
      queue: research
      timeLimit: 8h
    deadline:
      extends: baseline
      command: torchrun with_torchrun.py --out /data/runs/$GPUYARD_RUN_ID
      priority: 100
    finetune:
      extends: baseline
      command: torchrun with_torchrun.py --out /data/runs/$GPUYARD_RUN_ID
      nodes: 1
      queue: product
