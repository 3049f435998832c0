"""What a cluster needs before workloads: its provider, namespace, volumes, operators and queues."""
