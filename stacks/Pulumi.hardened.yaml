# For an organisation that requires a Shared VPC, its own key and Secure Boot, and that hands out the service accounts.
# `gpuyard show -s hardened` lists the grants that an administrator makes first.
config:
  gcp:project: my-service-project
  gpuyard:cluster:
    location: us-central1
    network:
      name: projects/my-host-project/global/networks/shared
      subnet: ml
      podRange: ml-pods
      serviceRange: ml-services
    secureBoot: true
    kmsKey: projects/my-key-project/locations/us-central1/keyRings/ml/cryptoKeys/data
    nodeAccount: gke-nodes@my-service-project.iam.gserviceaccount.com
    patch:
      binaryAuthorization:
        evaluationMode: PROJECT_SINGLETON_POLICY_ENFORCE
  gpuyard:pools:
    l4:
      gpu: l4
      maxNodes: 2
  gpuyard:volumes:
    data:
      kind: bucket
      patch:
        versioning:
          enabled: true
    home:
      kind: filestore
      tier: zonal
      onDestroy: keep
  gpuyard:workloads:
    train:
      kind: torch-job
      image: pytorch/pytorch:2.5.1-cuda12.4-cudnn9-runtime
      googleAccount: trainer@my-service-project.iam.gserviceaccount.com
      code: examples/train
      command: torchrun with_torchrun.py --out /data/$GPUYARD_RUN_ID
      nodes: 2
      timeLimit: 1h
      volumes: [data, home]
