# A RayJob on another provider's Kubernetes, with everything mirrored into a private registry.
# Set the password first: pulumi config set -s other-cloud --secret --path gpuyard:secrets.harbor
config:
  gpuyard:cluster:
    kind: existing
    context: research
    namespace: training
  gpuyard:secrets:
    harbor:
      secure: not-set-yet
  gpuyard:registries:
    harbor:
      kind: private
      server: harbor.example.com
      username: robot$training
      passwordSecret: harbor
  gpuyard:operators:
    kuberay:
      chart: oci://harbor.example.com/charts/kuberay-operator
      image: harbor.example.com/kuberay/operator:v1.6.0
  gpuyard:pools:
    h800:
      gpuResource: nvidia.com/gpu-h800
      gpusPerNode: 8
      maxNodes: 2
      nodeCpu: 160
      nodeMemory: 1800Gi
  gpuyard:volumes:
    shared:
      kind: claim
      name: team-share
      existing: true
      subPath: pretraining
  gpuyard:workloads:
    code:
      kind: workspace
      ide: vscode
      image: harbor.example.com/codercom/code-server:4.114.0
      workingDir: /shared
      volumes: [shared]
    pretrain:
      kind: ray-job
      image: harbor.example.com/rayproject/ray:2.54.0-py311-gpu
      pip: [torch==2.8.0]
      code: examples/train
      command: python with_ray.py --out /shared/$GPUYARD_RUN_ID
      nodes: 2
      gpus: 1
      volumes: [shared]
