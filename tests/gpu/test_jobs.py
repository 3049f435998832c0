"""Jobs under the supervisor, with real CUDA and NCCL. Their pods are local processes that share one GPU."""

import json
import os
import shutil
import signal

import pytest

from gpuyard.agent.report import INTERRUPTED
from gpuyard.lifecycle.smoke import stack as smoke
from tests.gpu.programs import TRAIN
from tests.support import ROOT, until, write_files

pytestmark = pytest.mark.gpu
PATIENCE = 90


@pytest.fixture
def nccl_job(make_job, free_port, tmp_path):
    def make(arguments, **keys):
        """Two pods. Firm evidence of a stall restarts them after 4 seconds and not 10 minutes."""
        write_files(tmp_path, {"train.py": TRAIN})
        command = f"torchrun --master-port {free_port()} {arguments}"
        job = make_job(nodes=2, gpus=1, command=command, settings={"firm_after": 4}, **keys)
        # NCCL lets two ranks share a GPU only if it takes them to be on different hosts.
        own = [{"NCCL_HOSTID": f"pod{rank}", "NCCL_RAS_ADDR": f"127.0.0.1:{free_port()}"} for rank in range(2)]
        return job, [job.start(rank, NCCL_SOCKET_IFNAME="lo", **env) for rank, env in enumerate(own)]

    return make


def rounds(pod, key):
    return [each[key] for each in pod.last_report["rounds"]]


def test_no_healthy_job_is_ended(nccl_job):
    """An evaluation, one long kernel, a checkpoint and a queue of kernels, each slow and on one rank."""
    job, pods = nccl_job("train.py healthy 8")
    seen = []
    until(lambda: seen.append(job.report().get("stall")) or pods[0].process.poll() is not None, 2 * PATIENCE)
    assert [(pod.wait(), rounds(pod, "cause")) for pod in pods] == [(0, [])] * 2
    assert "rank 1 waits for rank 0, which is busy elsewhere" in {each["summary"] for each in seen if each}
    assert not any(each["restarts"] for each in seen if each)


def test_a_frozen_rank_is_named_and_the_job_restarts(nccl_job):
    job, pods = nccl_job("train.py train 0")
    until(lambda: job.text("pid0") and job.text("pid1"), PATIENCE)
    os.kill(int(job.text("pid1")), signal.SIGSTOP)
    assert [pod.wait(PATIENCE) for pod in pods] == [0, 0]
    assert rounds(pods[0], "detail") == ["rank 0 waits for rank 1, which is frozen"]


def test_nccl_s_counters_show_ranks_that_wait_for_one_another(nccl_job):
    """Each has left its collective and blocks in `item()`, so the stacks alone do not tell."""
    _, pods = nccl_job("train.py deadlock 0")
    assert [pod.wait(PATIENCE) for pod in pods] == [0, 0]
    assert rounds(pods[0], "detail") == ["ranks 0-1 wait for one another"]


def test_a_kernel_s_fault_on_one_rank_restarts_both(nccl_job):
    _, pods = nccl_job("train.py crash 0", retries=1)
    assert [pod.wait(PATIENCE) for pod in pods] == [0, 0]
    assert rounds(pods[0], "detail") == ["rank 1 exited with code 1"]


def test_every_rank_saves_when_one_is_evicted(nccl_job):
    job, pods = nccl_job("train.py save_on_notice 0")
    job.wait_for("pid0", "pid1")
    pods[1].evict()
    assert pods[1].wait(PATIENCE) == INTERRUPTED
    until(lambda: len(list(job.folder.glob("saved?"))) == 2, 10)


def test_the_example_learns_on_the_gpu(nccl_job, tmp_path):
    shutil.copytree(ROOT / "examples/train", tmp_path, dirs_exist_ok=True)
    job, pods = nccl_job("with_torchrun.py --out out --steps 200")
    assert [pod.wait(PATIENCE) for pod in pods] == [0, 0]
    result = json.loads(job.text("out/result.json"))
    assert "rank 1 of 2 on cuda:0" in pods[1].log
    assert result["last_loss"] < result["first_loss"] / 5
    assert result["weights"][0] == result["weights"][1]


def test_the_smoke_test_s_cuda_step_writes_its_result(make_job):
    program = smoke._SCRIPT.replace(f"/{smoke.VOLUME}/", "")
    job = make_job(kind="job", gpus=1, command=["python", "-c", program])
    assert job.start().wait(PATIENCE) == 0
    assert json.loads(job.text(smoke.RESULT))["gpu"].startswith(("NVIDIA", "Tesla"))
