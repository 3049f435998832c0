"""All of Ray: the kinds `ray-job` and `ray-cluster`, with their pods, manifests and rules."""
