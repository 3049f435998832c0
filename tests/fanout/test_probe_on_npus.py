"""All of `probe` on local processes. Scripts print the vendors' output, and small modules stand in for PyTorch."""

import platform
import shlex
import socket
import subprocess
import sys

import pytest

from gpuyard.access.fanout.member import Result
from gpuyard.access.fanout.probe import probe
from tests.fanout.samples import SAMPLES, script, stand_in

TORCH = """\
import sys
from types import SimpleNamespace as Has

def note(*words):
    print(*words, file=open(__file__ + ".calls", "a"), flush=True)

__version__, version = "2.9.0", Has(cuda=None)
cuda = Has(is_available=lambda: False, device_count=lambda: 0)
distributed = Has(init_process_group=lambda backend, *_: note(backend), all_reduce=id, destroy_process_group=dict)

class ones:
    def __init__(self, size, device): note(device)
    def __getitem__(self, _): return Has(item=lambda: 2**6)
    def numel(self): return 1
"""
TORCH_NPU = """\
import os, torch
if "ASCEND_HOME_PATH" not in os.environ:
    raise ImportError("libhccl.so: cannot open shared object file: No such file or directory")
__version__ = "2.9.0.post1"
torch.npu = torch.Has(is_available=lambda: True, device_count=lambda: 2, set_device=lambda npu: torch.note("use", npu))
"""


class Machine:
    address = "127.0.0.1"

    def __init__(self, home, rank):
        self.name, self.home, self.cann = str(rank), home, home / "Ascend/cann"
        (self.cann / f"{platform.machine()}-linux").mkdir(parents=True)
        (self.cann / "set_env.sh").write_text(f"export ASCEND_HOME_PATH={self.cann}\n")
        self.install_cann(SAMPLES["toolkit"])
        (home / "torch.py").write_text(TORCH)
        (home / "torch_npu.py").write_text(TORCH_NPU)
        stand_in(home, "npu-smi", SAMPLES["a3"])
        self.wire(f"10.0.{rank}")

    def install_cann(self, info):
        (self.cann / f"{platform.machine()}-linux/ascend_toolkit_install.info").write_text(info)

    def wire(self, network, down=None):
        up, off, well = (shlex.quote(SAMPLES[each]) for each in ("link-up", "link-down", "net-success"))
        cases = f"{down}-link) echo {off};; 1[23]-link) echo {up};; *-ip) echo ipaddr:{network}.$2;; *) echo {well};;"
        script(self.home, "hccn_tool", f"case $2$3 in {cases} esac")

    def run(self, argv, timeout):
        env = {"HOME": str(self.home), "PATH": f"{self.home}:/usr/bin:/bin", "PYTHONPATH": str(self.home)}
        done = subprocess.run(argv, env=env, cwd=self.home, capture_output=True, text=True, timeout=timeout)
        return Result(done.returncode, done.stdout + done.stderr)


@pytest.fixture
def machines(tmp_path):
    return [Machine(tmp_path / str(rank), rank) for rank in range(2)]


def probed(machines):
    while True:
        with socket.create_server(("127.0.0.1", 0)) as first, socket.socket() as second:
            port = first.getsockname()[1]
            try:
                second.bind(("127.0.0.1", port + 1))
                break
            except OSError:
                continue
    report = probe(machines, sys.executable, port)
    return report, [each.replace(" (127.0.0.1)", "") for each in report.problems]


def test_machines_that_match_reduce_over_hccl(machines):
    report, problems = probed(machines)
    assert problems == []
    assert report.facts.items() >= {
        ("npus", "2 x Ascend910"),
        ("cann", "8.5.0"),
        ("torch_npu", "2.9.0.post1"),
        ("npus_in_torch", "2"),
        ("npu_health", "4 x OK"),
        ("npu_links", "4 x UP"),
        ("npu_net_health", "4 x Success"),
    }
    assert report.all_reduce["backend"] == "hccl"
    assert (machines[1].home / "torch.py.calls").read_text() == "use npu:0\nhccl\nnpu:0\n"


def test_each_fault_is_laid_at_the_rank_that_has_it(machines):
    machines[0].wire("10.0.0", down=13)
    stand_in(machines[0].home, "npu-smi", SAMPLES["a3"].replace("OK     ", "Warning", 1))
    machines[1].install_cann(SAMPLES["toolkit"].replace("8.5.0", "8.5.1"))
    assert probed(machines)[1] == [
        "rank 0: the health of NPU 12 is Warning",
        "rank 1: cann is 8.5.1, where the others have 8.5.0",
        "rank 0: the link of NPU 13 is DOWN",
    ]


def test_npus_with_one_address_are_found(machines):
    machines[1].wire("10.0.0")
    assert [each.partition(": ")[2] for each in probed(machines)[1]] == [
        f"2 NPUs have the same IP address, 10.0.0.{chip}" for chip in (12, 13)
    ]


def test_one_machine_needs_no_links(machines):
    machines[0].wire("10.0.0", down=13)
    report, problems = probed(machines[:1])
    assert (report.facts["npu_links"], problems) == ("1 x DOWN, 1 x UP", [])


def test_a_failure_is_told_once_and_what_it_hides_is_unknown(machines):
    stand_in(machines[0].home, "npu-smi", SAMPLES["npu-in-use"], code=187)
    (machines[0].cann / "set_env.sh").unlink()
    (machines[1].home / "hccn_tool").unlink()
    report, (tool, torch) = probed(machines)
    assert tool.startswith("rank 0: npu-smi failed") and "the device is used" in tool
    assert torch.startswith("rank 0: PyTorch does not load: ImportError: libhccl.so")
    assert (report.facts["npus"], report.facts["npu_links"]) == ("2 x Ascend910", "2 x unknown")
    assert report.all_reduce is None


def test_npus_without_torch_npu_are_a_problem(machines):
    (machines[1].home / "torch_npu.py").unlink()
    report, problems = probed(machines)
    assert "rank 1: it has NPUs and no torch_npu, so training would run on the CPU" in problems
    assert report.all_reduce is None
