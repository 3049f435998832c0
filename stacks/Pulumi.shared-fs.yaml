# A dev machine and a 32-GPU job that see conda and the code at the same path, on a cluster that exists.
config:
  gpuyard:cluster:
    kind: existing
    context: research
    namespace: training
  gpuyard:pools:
    h800:
      gpusPerNode: 8
      maxNodes: 4
      extraResources:
        rdma/hca: 1
  gpuyard:volumes:
    cluster:
      kind: claim
      name: parallel-fs
      existing: true
      mountPath: /mnt/cluster
  gpuyard:workloads:
    dev:
      kind: workspace
      ide: shell
      image: &image nvcr.io/nvidia/cuda:12.8.1-devel-ubuntu24.04
      volumes: [cluster]
    fetch:
      kind: job
      image: rclone/rclone:1.71
      args: [copy, ":s3,provider=AWS:my-datasets/pile", /mnt/cluster/data]
      gpus: 0
      volumes: [cluster]
    allreduce:
      kind: torch-job
      image: *image
      after: [fetch]
      setup:
        - source /mnt/cluster/conda/etc/profile.d/conda.sh
        - conda activate ds
      command: >-
        torchrun --nnodes $WORLD_SIZE --node-rank $RANK --nproc-per-node 8
        --master-addr $MASTER_ADDR --master-port $MASTER_PORT /mnt/cluster/all_reduce.py
      nodes: 4
      cpu: 64
      memory: 512Gi
      capabilities: [IPC_LOCK]
      schedulerName: volcano
      volumes: [cluster]
