"""GPUs, machines, zones and prices. The facts are the files in `data/`; see `data/CREDITS.md`."""
