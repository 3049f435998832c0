"""Programs that run inside pods, on whatever Python the image has (3.7 or later). They import nothing of gpuyard."""
