"""What the GPUs are doing now, for `top`, and who has held them for how long, for `cost`."""
