"""A small data-parallel training run that needs no data set: it learns which of two interlocked spirals a point is on.

It checkpoints as it goes and resumes from its checkpoint, so it survives a lost node or a preemption.
Write under $GPUYARD_RUN_ID: a restart then finds its checkpoint, and new settings get a new folder.
"""

import argparse
import json
import os
import time
from pathlib import Path

import torch
from torch import distributed, nn


def arguments() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="a folder for this run alone, which every rank sees")
    parser.add_argument("--lr", type=float, default=0.01, help="the learning rate")
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--pause", type=float, default=0, help="seconds between steps, to make a run last")
    parser.add_argument("--cpu", action="store_true", help="train on the CPU, even in a pod that was given GPUs")
    return parser


def spirals(count: int, seed: int) -> tuple[torch.Tensor, torch.Tensor]:
    random = torch.Generator().manual_seed(seed)
    arms, radii = torch.randint(2, (count,), generator=random), torch.rand(count, generator=random)
    angles = 7 * radii + torch.pi * arms
    return torch.stack([radii * angles.cos(), radii * angles.sin()], dim=1), arms


def train(options: argparse.Namespace, rank: int, world: int, rendezvous: str, local_rank: int = 0) -> dict:
    cuda = torch.cuda.is_available() and not options.cpu
    if (given := int(os.environ.get("GPUYARD_GPUS", "0"))) and not cuda and not options.cpu:
        raise RuntimeError(f"This pod was given {given} GPUs, and PyTorch sees none. To use the CPU anyway, add --cpu.")
    device = torch.device("cuda", local_rank) if cuda else torch.device("cpu")
    if cuda:
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if cuda else "gloo", rendezvous, rank=rank, world_size=world)
    model = nn.Sequential(nn.Linear(2, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 2)).to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=options.lr)
    checkpoint, losses = options.out / "checkpoint.pt", []
    if checkpoint.exists():
        saved = torch.load(checkpoint, map_location=device)
        if (earlier := saved["optimizer"]["param_groups"][0]["lr"]) != options.lr:
            raise RuntimeError(f"{checkpoint} was trained with --lr {earlier}. Give each run an --out of its own.")
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        losses = saved["losses"]
    start = len(losses)
    print(f"rank {rank} of {world} on {device}, " + (f"resuming at step {start}" if start else "starting"), flush=True)
    parallel = nn.parallel.DistributedDataParallel(model)
    for step in range(start, options.steps):
        points, arms = spirals(256, seed=step * world + rank)
        loss = nn.functional.cross_entropy(parallel(points.to(device)), arms.to(device))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        if rank == 0 and ((step + 1) % 50 == 0 or step + 1 == options.steps):
            print(f"step {step + 1} loss {losses[-1]:.4f}", flush=True)
            options.out.mkdir(parents=True, exist_ok=True)
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "losses": losses}
            torch.save(state, checkpoint.with_suffix(".new"))
            checkpoint.with_suffix(".new").replace(checkpoint)
        time.sleep(options.pause)
    weights = [0.0] * world
    distributed.all_gather_object(weights, sum(each.double().sum().item() for each in model.parameters()))
    distributed.destroy_process_group()
    result = {"first_loss": losses[0], "last_loss": losses[-1], "resumed_at": start, "weights": weights}
    if rank == 0:
        (options.out / "result.json").write_text(json.dumps(result))
        track(options.out.name, losses)
    return result


def track(name: str, losses: list[float]) -> None:
    """gpuyard sets the variable when the stack has an MLflow server."""
    if "MLFLOW_TRACKING_URI" in os.environ:
        import mlflow

        with mlflow.start_run(run_name=name):
            for step in [*range(0, len(losses) - 1, 50), len(losses) - 1]:
                mlflow.log_metric("loss", losses[step], step=step)
