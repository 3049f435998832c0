# Fine-tunes a pretrained model on your own text, with Hugging Face's whole source tree as code.
# The steps are in docs/own-code.md.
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
      profile: checkpoints
  gpuyard:workloads:
    wait-for-text:  # on a CPU node, so that no GPU bills before the data is there
      kind: job
      image: python:3.12-slim
      gpus: 0
      cpu: 100m
      memory: 256Mi
      command: until [ -e /data/text.txt ]; do sleep 5; done
      timeLimit: 1h
      volumes: [data]
    train:
      kind: torch-job
      image: pytorch/pytorch:2.8.0-cuda12.8-cudnn9-runtime
      code:
        path: examples/finetune
        exclude: ["!/transformers/"]  # git ignores this folder, and the job needs it
      pip: [-e ./transformers]
      command: torchrun finetune.py --text /data/text.txt --out /data/$GPUYARD_RUN_ID
      nodes: 2
      after: [wait-for-text]
      timeLimit: 1h
      volumes: [data]
