# The features of a Standard cluster that no stack in stacks/ shows.
config:
  gcp:project: my-project
  gpuyard:cluster:
    location: us-central1
    name: features
    version: "1.35"
    labels: {team: ml}
    maintenance: auto
  gpuyard:operators:
    kuberay: {install: addon}
  gpuyard:registries:
    ml: {kind: artifact-registry, onDestroy: delete}
  gpuyard:pools:
    sliced: {gpu: t4, sharing: {timeSlices: 4}, localSsds: 1, driver: latest, labels: {tier: dev}}
    mig: {gpu: a100, sharing: {mig: 1g.5gb}, taints: [{key: team, value: ml}]}
    flex: {gpu: h100, capacity: flex-start}
    tcpx: {gpu: h100, gpusPerNode: 8, fastNetwork: true}
    tcpxo: {gpu: h100-mega, gpusPerNode: 8, fastNetwork: true}
    reserved:
      gpu: l4
      zones: [us-central1-a]
      capacity: reservation
      reservation: {name: shared, project: other-project, block: block-1}
      fallback: [spot, on-demand]
    cpus: {gpusPerNode: 0, machineType: n2-standard-16, capacity: spot, minNodes: 1, maxNodes: 2}
  gpuyard:volumes:
    images: {kind: bucket, name: public-images, existing: true, readOnly: true, profile: training}
    home: {kind: filestore, tier: basic-ssd, onDestroy: keep, copyFrom: "gs://public-images/home"}
    disk: {kind: claim, size: 10Gi, onDestroy: delete}
  gpuyard:workloads:
    sliced: &job {kind: job, image: us-central1-docker.pkg.dev/my-project/ml/app:v1, command: "true", pool: sliced, volumes: [images, home]}
    mig: {<<: *job, pool: mig}
    flex: {<<: *job, pool: flex}
    tcpx: {<<: *job, pool: tcpx}
    tcpxo: {<<: *job, pool: tcpxo}
    reserved: {<<: *job, pool: reserved}
    cpus: {<<: *job, pool: cpus, volumes: [disk]}
    ray: {kind: ray-job, image: "rayproject/ray:2.49.0", command: "true", pool: mig, nodes: 2, after: [cpus]}
