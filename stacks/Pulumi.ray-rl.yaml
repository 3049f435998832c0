# Reinforcement learning with veRL on Ray, with a notebook and MLflow beside it.
# The job has a Ray cluster of its own, so its four GPUs go when it ends.
config:
  gcp:project: my-project
  gpuyard:cluster:
    location: us-central1
  gpuyard:pools:
    a100:
      gpu: a100-80gb
      gpusPerNode: 2
      maxNodes: 2
  gpuyard:volumes:
    data:
      kind: bucket
  gpuyard:workloads:
    gsm8k:
      kind: job
      image: python:3.12
      gpus: 0
      pip: [datasets==4.4.1]
      code: examples/verl
      command: python gsm8k.py /data/gsm8k
      volumes: [data]
    ppo:
      kind: ray-job
      # veRL's image has PyTorch and vLLM, but not veRL itself.
      image: verlai/verl:vllm012.latest
      pip: [verl==0.7.0, "ray[default]==2.54.0", mlflow-skinny==3.10.1]
      volumes: [data]
      head:
        cpu: 8
        memory: 16Gi
      # No minNodes: veRL does not wait for Ray's autoscaler.
      nodes: 2
      after: [gsm8k]
      timeLimit: 6h
      command: python -m verl.trainer.main_ppo trainer.default_local_dir=/data/ppo/$GPUYARD_RUN_ID
      args:
        - trainer.nnodes=2
        - trainer.n_gpus_per_node=2
        - trainer.total_epochs=2
        - trainer.test_freq=10
        - trainer.save_freq=20
        - trainer.logger=[console,mlflow]
        - data.train_files=/data/gsm8k/train.parquet
        - data.val_files=/data/gsm8k/test.parquet
        - data.train_batch_size=256
        - actor_rollout_ref.model.path=Qwen/Qwen2.5-0.5B-Instruct
        - actor_rollout_ref.actor.ppo_mini_batch_size=64
        - actor_rollout_ref.actor.ppo_micro_batch_size_per_gpu=8
        - actor_rollout_ref.rollout.name=vllm
        - actor_rollout_ref.rollout.tensor_model_parallel_size=1
        - actor_rollout_ref.rollout.log_prob_micro_batch_size_per_gpu=16
        - critic.model.path=Qwen/Qwen2.5-0.5B-Instruct
        - critic.ppo_micro_batch_size_per_gpu=8
    notebook:
      kind: workspace
      image: verlai/verl:vllm012.latest
      pip: [verl==0.7.0, "ray[default]==2.54.0"]
      idleStop: 1h
      volumes: [data]
    mlflow:
      kind: mlflow
      volumes: [{name: data, subPath: tracking}]
