# Serves a model with vLLM and evaluates it, with TensorBoard beside it and a workspace that stops when it is idle.
# The model's GPU bills until you destroy the stack. `gpuyard run -s serve` does that once the evaluation has ended.
config:
  gcp:project: my-project
  gpuyard:cluster:
    location: us-central1
  gpuyard:pools:
    l4:
      gpu: l4
      maxNodes: 2
  gpuyard:volumes:
    data:
      kind: bucket
  gpuyard:workloads:
    model:
      kind: service
      image: vllm/vllm-openai:v0.12.0
      gpus: 1
      command: vllm serve Qwen/Qwen2.5-1.5B-Instruct --host 0.0.0.0 --port 8000 --max-model-len 4096
      port: 8000
      ready: /health
    evaluate:
      kind: job
      image: python:3.12
      gpus: 0
      needs: [model]
      pip: [tensorboardX==2.6.4]
      code: examples/serve
      command: python evaluate.py "$MODEL_URL" "/data/evaluations/$GPUYARD_RUN_ID"
      timeLimit: 30m
      volumes: [data]
    tensorboard:
      kind: service
      image: python:3.12
      # TensorBoard imports pkg_resources, which later versions of setuptools lack.
      pip: [tensorboard==2.20.0, setuptools<81]
      command: tensorboard --logdir /data/evaluations --bind_all --port 6006
      port: 6006
      ready: /
      volumes: [{name: data, readOnly: true}]
    dev:
      kind: workspace
      ide: vscode
      image: pytorch/pytorch:2.5.1-cuda12.4-cudnn9-runtime
      gpus: 1
      idleStop: 30m
      workingDir: /data
      volumes: [data]
