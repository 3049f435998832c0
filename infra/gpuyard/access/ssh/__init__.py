"""SSH to a pod. The server runs on the user's machine, and turns each request into a call of the Kubernetes API."""
