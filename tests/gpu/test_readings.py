"""What gpuyard reads from the real nvidia-smi, held to what CUDA says. Nothing else may be using the GPU."""

import json
import subprocess
import sys

import pytest

from gpuyard.access.fanout import nvidia
from gpuyard.access.fanout.member import Result
from gpuyard.agent import idle, node_test, probe
from gpuyard.runs.usage import script
from gpuyard.runs.usage.nvidia import read_gpus
from tests.gpu.programs import HOLD
from tests.support import until

pytestmark = pytest.mark.gpu
GIB = 1 << 30


@pytest.fixture(scope="module")
def holder():
    """The running program, and what CUDA has told it of the card."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLD], text=True, **pipes) as process:
        try:
            yield process, json.loads(process.stdout.readline())
        finally:
            process.kill()


def top():
    answer = subprocess.run(script.command(), input="gpus\n", capture_output=True, text=True, check=True).stdout
    gpus = read_gpus(answer.partition(script.END)[0])
    assert gpus.problem is None
    return max(gpus.found, key=lambda each: each.memory)


def test_top_and_a_workspace_tell_a_gpu_that_holds_memory_from_one_that_computes(holder):
    process, card = holder
    resting = until(lambda: (gpu := top()).use == 0 and gpu, 15)
    assert (resting.name, resting.is_partition) == (card["name"], False)
    assert resting.memory_total == pytest.approx(card["memory"], rel=0.05)
    assert 4 * GIB < resting.memory < 6 * GIB
    assert not idle.gpu_is_busy()
    print(file=process.stdin, flush=True)
    until(lambda: top().use > 90, 15)
    assert idle.gpu_is_busy()


def test_a_node_is_bad_only_if_it_lacks_a_gpu(holder):
    count = holder[1]["count"]
    assert node_test.gpu_problem(count) is None
    assert node_test.gpu_problem(count + 1) == f"nvidia-smi shows {count} of {count + 1} GPUs"


def test_probe_finds_the_card_its_driver_and_nccl(holder):
    card = holder[1]
    printed = subprocess.run([sys.executable, "-P", probe.__file__, '["facts"]'], stdout=subprocess.PIPE, check=True)
    answer = json.loads(printed.stdout)
    reading = nvidia.read(Result(*answer["gpu_query"]), Result(*answer["gpu_list"]))
    assert (reading.problems, answer["backend"]) == ([], "nccl")
    assert card["name"] in reading.facts["gpus"]
    assert int(reading.facts["driver"].partition(".")[0]) > 400
    assert nvidia.count_gpus(answer["gpu_list"][1]) == int(answer["facts"]["gpus_in_torch"]) == card["count"]
