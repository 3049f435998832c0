"""Runs one of the programs: `python -m gpuyard.agent NAME ARGS`. In a pod this file is at the top of their folder."""

import importlib
import sys

if __name__ == "__main__":
    sys.exit(importlib.import_module(f"gpuyard.agent.{sys.argv[1]}").main(*sys.argv[2:]))
