"""One pod builder, then one module per workload kind."""
