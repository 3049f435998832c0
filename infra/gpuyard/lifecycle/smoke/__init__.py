"""`gpuyard smoke-test`: the smallest GPU stack, taken through its whole life on the user's own project."""
