"""Google Cloud: network, cluster, node pools, storage and identity."""
