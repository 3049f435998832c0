# Cheap GPUs: Spot, or on demand when there is none. A preempted run resumes from its checkpoint.
config:
  gcp:project: my-project
  gpuyard:cluster:
    location: us-central1
  gpuyard:pools:
    l4:
      gpu: l4
      capacity: spot
      fallback: [on-demand]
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
      timeLimit: 4h
      volumes: [data]
  gpuyard:budget:
    maxPerHour: 5
