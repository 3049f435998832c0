# Scarce GPUs: the job waits in Google's queue, at no cost, until both nodes are granted at once.
config:
  gcp:project: my-project
  gpuyard:cluster:
    location: europe-west4-a
  gpuyard:pools:
    a100:
      gpu: A100-80GB
      capacity: queued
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
      command: torchrun with_torchrun.py --out /data/$GPUYARD_RUN_ID
      nodes: 2
      timeLimit: 16h
      volumes: [data]
  gpuyard:teardown:
    whenFinished: true
