# GPUs, a bucket and a queue on a GKE cluster that is already there. The cluster itself is never changed or deleted.
config:
  gcp:project: my-project
  gpuyard:cluster:
    existing: true
    name: platform
    location: us-central1
  gpuyard:pools:
    l4:
      gpu: l4
      maxNodes: 2
  gpuyard:queues:
    research:
      gpus: {l4: 2}
  gpuyard:volumes:
    data:
      kind: bucket
  gpuyard:workloads:
    train:
      kind: torch-job
      image: pytorch/pytorch:2.5.1-cuda12.4-cudnn9-runtime
      code: examples/train
      command: torchrun with_torchrun.py --out /data/$GPUYARD_RUN_ID
      nodes: 2
      queue: research
      roles: [roles/monitoring.metricWriter]
      timeLimit: 1h
      volumes: [data]
