# 16 reserved H200s over RDMA, with the data copied onto Managed Lustre before the job starts.
config:
  gcp:project: my-project
  gpuyard:cluster:
    location: europe-west4-a
    imageStreaming: true
  gpuyard:pools:
    h200:
      gpu: h200
      gpusPerNode: 8
      maxNodes: 2
      capacity: reservation
      reservation: my-reservation
      fastNetwork: true
  gpuyard:volumes:
    scratch:
      kind: lustre
      copyFrom: gs://my-datasets/pile
      onDestroy: delete
    checkpoints:
      kind: bucket
      profile: checkpoints
  gpuyard:workloads:
    train:
      kind: torch-job
      image: nvcr.io/nvidia/pytorch:25.06-py3
      code: examples/train
      command: torchrun with_torchrun.py --out /checkpoints/$GPUYARD_RUN_ID
      nodes: 2
      retries: 2
      timeLimit: 3d
      volumes: [scratch, checkpoints]
