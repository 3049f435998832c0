"""Fine-tunes a pretrained language model: `torchrun finetune.py --text /data/text.txt --out /data/$GPUYARD_RUN_ID`.

It scores the model on text that it never trains on, before and after, and saves it in Hugging Face's format.
"""

import argparse
import json
import os
from pathlib import Path

import torch
import transformers
from torch import distributed

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--text", type=Path, required=True, help="a UTF-8 text file")
parser.add_argument("--out", type=Path, required=True)
parser.add_argument("--model", default="distilbert/distilgpt2", help="a name on Hugging Face's hub, or a folder")
parser.add_argument("--steps", type=int, default=300)
parser.add_argument("--batch", type=int, default=8, help="passages per rank and step")
parser.add_argument("--length", type=int, default=256, help="tokens per passage")
parser.add_argument("--cpu", action="store_true", help="train on the CPU, even in a pod that was given GPUs")
options = parser.parse_args()

cuda = torch.cuda.is_available() and not options.cpu
if (given := int(os.environ.get("GPUYARD_GPUS", "0"))) and not cuda and not options.cpu:
    raise SystemExit(f"This pod was given {given} GPUs, and PyTorch sees none. To use the CPU anyway, add --cpu.")
device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if cuda else torch.device("cpu")
if cuda:
    torch.cuda.set_device(device)
distributed.init_process_group("nccl" if cuda else "gloo")
rank, world = distributed.get_rank(), distributed.get_world_size()
print(f"rank {rank} of {world} on {device}, with transformers from {Path(transformers.__file__).parent}")

tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
tokens = torch.tensor(tokenizer(options.text.read_text("utf-8"), verbose=False).input_ids)
passages = tokens[: len(tokens) // options.length * options.length].view(-1, options.length)
if len(passages) < 20:
    raise SystemExit(f"{options.text} has {len(tokens)} tokens. It needs at least {20 * options.length}.")
passages = passages[torch.randperm(len(passages), generator=torch.Generator().manual_seed(0))]
held_out, training = passages[:10].to(device), passages[10:]

model = transformers.AutoModelForCausalLM.from_pretrained(options.model).to(device)
parallel = torch.nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)


@torch.no_grad()
def held_out_loss() -> float:
    return model.eval()(held_out, labels=held_out).loss.item()


before = held_out_loss()
model.train()
torch.manual_seed(rank)
for step in range(1, options.steps + 1):
    batch = training[torch.randint(len(training), (options.batch,))].to(device)
    loss = parallel(batch, labels=batch).loss
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if rank == 0 and step % 10 == 0:
        print(f"step {step} loss {loss.item():.3f}")

if rank == 0:
    result = {"ranks": world, "loss_before": before, "loss_after": held_out_loss()}
    model.save_pretrained(options.out / "model")
    tokenizer.save_pretrained(options.out / "model")
    (options.out / "result.json").write_text(json.dumps(result))
    print(result)
distributed.barrier()
distributed.destroy_process_group()
