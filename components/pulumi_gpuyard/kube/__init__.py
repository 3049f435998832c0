"""What a cluster needs before workloads: its provider, namespace, secrets, volumes, operators and queues."""
