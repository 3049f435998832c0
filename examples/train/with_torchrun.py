"""Trains under torchrun: `torchrun with_torchrun.py --out /data/$GPUYARD_RUN_ID`."""

import os

from model import arguments, train

rank, world, local_rank = (int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK"))
print(train(arguments().parse_args(), rank, world, "env://", local_rank))
