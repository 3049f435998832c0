"""What to add to a job that keeps waiting for its GPUs."""
