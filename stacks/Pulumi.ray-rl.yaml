# A standing Ray cluster for reinforcement learning, with a notebook and MLflow beside it.
config:
  gcp:project: my-project
  gpuyard:cluster:
    location: us-central1
  gpuyard:pools:
    a100:
      gpu: a100-80gb
      gpusPerNode: 2
      maxNodes: 2
    l4:
      gpu: l4
      capacity: spot
      maxNodes: 4
  gpuyard:volumes:
    data:
      kind: bucket
  gpuyard:workloads:
    ray:
      kind: ray-cluster
      image: &image us-central1-docker.pkg.dev/my-project/ml/verl:v1
      rayVersion: "2.54.0"
      faultTolerance: true
      volumes: [data]
      head:
        cpu: 8
        memory: 16Gi
      workerGroups:
        trainers:
          pool: a100
          cpu: 16
          memory: 160Gi
          minNodes: 1
          nodes: 2
        rollouts:
          pool: l4
          minNodes: 0
          nodes: 4
          startParams:
            resources: '{"rollout": 1}'
    ppo:
      kind: ray-job
      rayCluster: ray
      command: >-
        python -m verl.trainer.main_ppo data.train_files=/data/gsm8k/train.parquet
        data.val_files=/data/gsm8k/test.parquet actor_rollout_ref.model.path=Qwen/Qwen2.5-0.5B-Instruct
        critic.model.path=Qwen/Qwen2.5-0.5B-Instruct trainer.nnodes=2 trainer.n_gpus_per_node=2
        trainer.logger='[console,mlflow]'
    notebook:
      kind: workspace
      image: *image
      expose: internal
      volumes: [data]
    mlflow:
      kind: mlflow
      volumes: [{name: data, subPath: tracking}]
