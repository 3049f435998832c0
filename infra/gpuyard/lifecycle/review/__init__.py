"""What a change to a stack would do to resources, running jobs, data and cost."""
