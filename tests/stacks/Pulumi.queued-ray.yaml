config:
  gcp:project: my-project
  gpuyard:cluster: {location: europe-west4-a}
  gpuyard:pools:
    a100: {gpu: A100-80GB, capacity: queued, maxNodes: 2}
  gpuyard:volumes:
    data: {kind: bucket}
  gpuyard:workloads:
    ray: {kind: ray-job, image: "rayproject/ray:2.54.0", command: python train.py, nodes: 2, timeLimit: 16h, volumes: [data]}
