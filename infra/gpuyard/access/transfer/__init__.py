"""Moves files and images: `gpuyard cp`, archives of large code, and the images that a stack builds or mirrors."""
