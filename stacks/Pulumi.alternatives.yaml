# Whichever GPUs can be had: the job tries 8 H100s, then 16 A100s, then 8 A100s, for 30 minutes each.
config:
  gcp:project: my-project
  gpuyard:cluster:
    location: us-central1
  gpuyard:pools:
    h100:
      gpu: H100
      gpusPerNode: 8
      capacity: queued
    a100:
      gpu: A100-80GB
      gpusPerNode: 8
      maxNodes: 2
  gpuyard:volumes:
    data:
      kind: bucket
      profile: checkpoints
  gpuyard:workloads:
    train:
      kind: torch-job
      image: pytorch/pytorch:2.5.1-cuda12.4-cudnn9-runtime
      code: examples/train
      command: torchrun with_torchrun.py --out /data/$GPUYARD_RUN_ID --lr $LR
      env: {LR: "0.01"}
      pool:
        - h100
        - {pool: a100, nodes: 2, env: {LR: "0.02"}}
        - a100
      moveAfter: 30m
      timeLimit: 4h
      volumes: [data]
  gpuyard:budget:
    maxPerRun: 600
