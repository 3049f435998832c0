# Two T4s and a bucket on Autopilot: a shell to work in, and a job of two stages.
# Push your image to the repository that `pulumi stack output registries` names.
config:
  gcp:project: my-project
  gpuyard:cluster:
    kind: autopilot
    location: europe-west4
  gpuyard:pools:
    t4:
      gpu: t4
      gpusPerNode: 2
  gpuyard:registries:
    ml:
      kind: artifact-registry
  gpuyard:volumes:
    data:
      kind: bucket
  gpuyard:workloads:
    shell:
      kind: workspace
      ide: shell
      image: python:3.12
      volumes: [data]
    pose:
      kind: job
      image: europe-west4-docker.pkg.dev/my-project/ml/pose:v1
      workingDir: /data/pose
      command: accelerate launch stage1.py && accelerate launch stage2.py
      cpu: 40
      memory: 40Gi
      shm: 10Gi
      timeLimit: 12h
      volumes: [data]
