name: gpuyard-stacks
description: GPU clusters, storage and training jobs
runtime:
  name: python
  options:
    virtualenv: .venv
stackConfigDir: stacks
