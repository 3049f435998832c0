"""From a stack file to Kubernetes objects: spec, model, resolve, rules and manifests. It names no cloud."""
