"""The diagnoses against errors that CUDA and NCCL give here and now."""

import os
import subprocess
import sys

import pytest

from gpuyard.access.doctor.diagnosis import diagnose_output

pytestmark = pytest.mark.gpu
EMBED = "torch.nn.Embedding(4, 4).cuda()(torch.tensor([9]).cuda()).sum().item()"
REDUCE = "torch.distributed.init_process_group('nccl'); torch.distributed.all_reduce(torch.ones(1).cuda())"


@pytest.mark.parametrize(
    ("line", "ranks", "env", "name"),
    [
        ("torch.empty(1 << 40, device='cuda')", 1, {}, "gpu-memory"),
        ("torch.ones(1).cuda()", 1, {"CUDA_VISIBLE_DEVICES": ""}, "no-driver"),
        ("torch.cuda.set_device(torch.cuda.device_count())", 1, {}, "too-many-processes"),
        (EMBED, 1, {}, "kernel-assertion"),
        (REDUCE, 2, {}, "too-many-processes"),
        (REDUCE, 1, {"NCCL_SOCKET_IFNAME": "=absent0", "NCCL_DEBUG": "WARN"}, "nccl-network"),
    ],
    ids=["memory", "no GPU", "no such GPU", "bad index", "two ranks on one GPU", "no such interface"],
)
def test_doctor_names_the_cause_first(tmp_path, free_port, line, ranks, env, name):
    (tmp_path / "fit.py").write_text(f"import torch\n{line}\n")
    flags = ["--master-addr=127.0.0.1", f"--master-port={free_port()}", f"--nproc-per-node={ranks}"]
    argv = [sys.executable, "-m", "torch.distributed.run", *flags, "fit.py"]
    env = {**os.environ, "NCCL_SOCKET_IFNAME": "lo", **env}
    ended = subprocess.run(argv, env=env, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    print(ended.stdout)
    assert [each.name for each in diagnose_output("dev", ended.stdout)][:1] == [name]
