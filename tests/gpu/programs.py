"""Programs for a real GPU."""

HOLD = """\
import json, sys, torch
held, square = torch.ones(1 << 30, device="cuda"), torch.ones(8192, 8192, device="cuda")
card = torch.cuda.get_device_properties(0)
print(json.dumps({"name": card.name, "memory": card.total_memory, "count": torch.cuda.device_count()}), flush=True)
sys.stdin.readline()
while True:
    (square @ square).sum().item()
"""
"""Holds 4 GiB and rests. At a line of input, it begins to compute."""

TRAIN = """\
import os, signal, sys, time
import torch
import torch.distributed as dist

scene, seconds, rank = sys.argv[1], float(sys.argv[2]), int(os.environ["RANK"])
again = os.path.exists(f"pid{rank}")


def meet(group=None, value=1):
    total = torch.full((1,), value, device="cuda")
    dist.all_reduce(total, group=group)
    return total.item()


def train():
    while True:
        meet()
        time.sleep(0.05)


def deadlock():
    meet(groups[rank])


def crash():
    if rank == 1:
        torch.ones(2, device="cuda")[torch.tensor([7], device="cuda")].item()


def evaluate_on_rank_0():
    end, square = time.time() + seconds * (rank == 0), torch.ones(4096, 4096, device="cuda")
    while time.time() < end:
        (square @ square).sum().item()


def one_long_kernel_on_rank_0():
    torch.cuda._sleep(int(seconds * 1e9) * (rank == 0))
    torch.cuda.synchronize()


def checkpoint_slowly():
    time.sleep(seconds * (rank == 0))


def queue_up_work_on_rank_0():
    torch.cuda._sleep(int(seconds * 1e9) * (rank == 0))


def save_on_notice():
    while not meet(value=len(signals)):
        time.sleep(0.05)
    torch.save(torch.ones(1 << 20, device="cuda"), f"saved{rank}")
    os._exit(143)


signals = []
if scene == "save_on_notice":
    signal.signal(signal.SIGTERM, lambda *_: signals.append(1))
dist.init_process_group("nccl")
groups = [None, dist.new_group()]
assert [meet(each) for each in groups] == [2, 2]
open(f"pid{rank}", "w").write(str(os.getpid()))
healthy = [evaluate_on_rank_0, one_long_kernel_on_rank_0, checkpoint_slowly, queue_up_work_on_rank_0]
for step in [] if again else healthy if scene == "healthy" else [globals()[scene]]:
    step()
    meet()
meet()
dist.destroy_process_group()
"""
"""For torchrun and NCCL. Its first argument says what it does between two collectives, the first time that it runs."""
