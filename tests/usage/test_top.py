"""What `top` makes of nvidia-smi's output and a cgroup's files, and its script in real shells."""

import os
import select
import shutil
import signal
import subprocess
import time

import pytest

from gpuyard.agent.api import RANK
from gpuyard.base.errors import GpuyardError
from gpuyard.base.units import MIB
from gpuyard.cli.use_table import use_lines
from gpuyard.clients.pod_streams import Channel
from gpuyard.runs.usage import sampler, script
from gpuyard.runs.usage.cgroup import Counters
from gpuyard.runs.usage.nvidia import QUERY, Gpu, Gpus, read_gpus
from gpuyard.runs.usage.rank_use import judged
from gpuyard.runs.usage.ranks import Rank
from gpuyard.runs.usage.sampler import Reading, Sampler
from tests.support import gpuyard, until, write_files
from tests.usage.samples import DATE, HEADER, SAMPLES, install_stand_in, mig_query, query


def test_a_query_is_read_by_its_headings():
    assert [each.partition(" ")[0] for each in HEADER.strip().split(", ")] == QUERY.split(",")
    assert read_gpus(SAMPLES["query"]) == Gpus((Gpu("0", "NVIDIA GeForce RTX 3070", None, 1, 1081 * MIB, 8192 * MIB),))
    assert [(each.index, each.uuid, each.use) for each in read_gpus(query(0, 100)).found] == [
        ("0", "GPU-a0", 0),
        ("1", "GPU-a1", 100),
    ]


# The last two are in github.com/enkore/i3pystatus/pull/850.
@pytest.mark.parametrize("word", ["[N/A]", "N/A", "", "[Not Supported]", "[Unknown Error]"])
def test_what_is_no_number_is_unknown(word):
    assert read_gpus(SAMPLES["query-in-a-mig-pod"]) == Gpus((Gpu("0", "NVIDIA A100-SXM4-80GB"),))
    assert read_gpus(f"{HEADER}3, {', '.join([word] * 6)}\n") == Gpus((Gpu("3"),))


@pytest.mark.parametrize(
    ("sample", "index", "partitions"),
    [
        ("mig-guide", 0, {"0/1": (11, 20224), "0/2": (11, 20096)}),
        ("mig-with-bar1", 1, {"1/3": (14366, 19968), "1/5": (9826, 19968)}),
        ("mig-wide", 0, {"0/8": (15, 11008)}),
    ],
)
def test_a_mig_partition_has_its_own_memory_and_no_use(sample, index, partitions):
    gpus = read_gpus(mig_query(index) + DATE + SAMPLES[sample])
    assert {each.index: (each.memory / MIB, each.memory_total / MIB) for each in gpus.found} == partitions
    assert (gpus.problem, {(each.use, each.is_partition) for each in gpus.found}) == (None, {(None, True)})


def test_the_whole_card_s_memory_is_not_given_as_a_partition_s():
    (gpu,) = read_gpus(f"{HEADER}0, GPU-m, A100, [N/A], 36537 MiB, 81920 MiB, Enabled\n").found
    assert (gpu.memory, gpu.memory_total, gpu.is_partition) == (None, None, True)


def test_an_error_is_passed_on_beside_the_gpus_that_answer():
    error = SAMPLES["lost-gpu"].strip()
    assert read_gpus(error) == Gpus((), error)
    assert read_gpus(f"{error}\n{query(7)}") == Gpus(read_gpus(query(7)).found, error)
    assert read_gpus("") == read_gpus(HEADER) == Gpus((), "nvidia-smi lists no GPU")


def test_cores_are_unknown_after_a_restart_or_with_no_time_between():
    first = Counters(100, 50)
    assert [each.cores_since(first) for each in (Counters(102, 53), Counters(102, 1), first, Counters())] == [
        1.5,
        *[None] * 3,
    ]


class LocalCommand:
    """The script in a local shell, behind the methods of PodCommand."""

    def __init__(self, shell, root):
        env = {"PATH": f"{root}/bin:/usr/bin", "GPUYARD_RUN": "run", "HANG": "2"}
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        argv = [*shell, *script.command(str(root))[1:]]
        self.process = subprocess.Popen(argv, env=env, bufsize=0, start_new_session=True, **pipes)
        self._channels = {self.process.stdout: Channel.STDOUT, self.process.stderr: Channel.STDERR}
        self.ended, self.exit_code, self.sent = False, None, b""

    def send(self, data):
        self.sent += data
        try:
            self.process.stdin.write(data)
        except BrokenPipeError:
            raise GpuyardError("Lost the connection") from None

    def wait(self, seconds):
        return select.select(list(self._channels), [], [], seconds)[0]

    def receive(self):
        pipe = self.wait(0)[0]
        if not (data := pipe.read(50)):
            self.ended, self.exit_code = True, self.process.wait()
        return self._channels[pipe], data

    def close(self):
        self.process.communicate()


# The files are as Documentation/admin-guide/cgroup-v2.rst and cgroup-v1/ of the Linux kernel describe them.
V2 = {
    "cpu.stat": "usage_usec 2500000\nuser_usec 2000000\nsystem_usec 500000\n",
    "memory.current": "1000000\n",
    "memory.stat": "anon 600000\nfile 400000\ninactive_anon 7\ninactive_file 300000\nactive_file 100000\n",
}
V1 = {
    "cpuacct/cpuacct.usage": "2500000000\n",
    "memory/memory.usage_in_bytes": "1000000\n",
    "memory/memory.stat": "cache 400000\ninactive_file 5\ntotal_inactive_file 300000\n",
}
V1_PLACES = "5:memory:/pods/a\n3:cpu,cpuacct:/pods/a\n0::/\n"
CGROUPS = {
    "v2": ("0::/\n", {"cgroup.controllers": "", **V2}),
    "v2, privileged": (
        "0::/pods/a\n",
        {"cgroup.controllers": "", "cpu.stat": "usage_usec 9\n", **{f"pods/a/{key}": V2[key] for key in V2}},
    ),
    "v1": (V1_PLACES, V1),
    "v1, privileged": (
        V1_PLACES,
        dict.fromkeys(V1, "9\n") | {key.replace("/", "/pods/a/"): text for key, text in V1.items()},
    ),
}


@pytest.fixture
def pod(tmp_path):
    """Makes a sampler on a folder that stands for a container's files. Its `commands` are the shells it started."""
    made = []

    def make(cgroup="v2", shell=("sh",), outputs=None, has_gpus=True):
        places, files = CGROUPS.get(cgroup, ("", {}))
        write_files(tmp_path, {"proc/uptime": "77.25 100.00\n", "proc/self/cgroup": places})
        write_files(tmp_path / "sys/fs/cgroup", files)
        if outputs is not None:
            install_stand_in(tmp_path / "bin", outputs)
        commands = []
        made.append(Sampler(lambda: commands.append(LocalCommand(shell, tmp_path)) or commands[-1], has_gpus))
        made[-1].commands = commands
        return made[-1]

    yield make
    for each in made:
        each.close()


def read(each, patience=20):
    each.ask(patience)
    return each.answer()


@pytest.mark.parametrize("shell", [["sh"], ["bash", "--posix"]], ids=" ".join)
@pytest.mark.parametrize("cgroup", CGROUPS)
def test_the_script_reads_each_kind_of_cgroup_over_one_connection(pod, cgroup, shell):
    each = pod(cgroup, shell, {"run": query(40)})
    assert [read(each), read(each)] == [Reading(Counters(77.25, 2.5, 700000), read_gpus(query(40)))] * 2
    each.close()
    assert [command.process.returncode for command in each.commands] == [0]


def test_the_script_asks_for_the_table_on_mig(pod):
    (gpu,) = read(pod(outputs={"run": mig_query(), "run.tables": DATE + SAMPLES["mig-wide"]})).gpus.found
    assert (gpu.index, gpu.memory) == ("0/8", 15 * MIB)


def test_a_pod_without_nvidia_smi_or_a_cgroup_gives_unknowns(pod):
    problem = read(pod("none")).gpus.problem
    assert shutil.which("nvidia-smi", path="/usr/bin:/usr/local/nvidia/bin") or problem == "the pod has no nvidia-smi"
    assert read(pod("none", has_gpus=False)) == Reading(Counters(77.25))


def test_an_nvidia_smi_that_hangs_is_started_once_and_hides_no_counters(pod, tmp_path):
    each = pod(outputs={})
    hanging = Reading(Counters(77.25, 2.5, 700000), Gpus(problem="nvidia-smi does not answer"))
    assert [read(each, 0.5), read(each)] == [hanging] * 2
    assert each.commands[0].sent.count(b"gpus") == 1
    (tmp_path / "bin/run").write_text(query(9))
    assert until(lambda: read(each).gpus.found, 20, 0.1)[0].use == 9


def test_a_pod_that_freezes_or_dies_is_reported_and_then_read_again(pod, monkeypatch):
    monkeypatch.setattr(sampler, "_RETRY", 0)
    each = pod(has_gpus=False)
    good, process = read(each), each.commands[0].process
    process.send_signal(signal.SIGSTOP)
    os.waitpid(process.pid, os.WUNTRACED)
    assert [read(each, 0.2), read(each, 3600)] == [Reading(problem="it does not answer")] * 2
    process.kill()
    process.wait()
    assert [read(each), read(each)] == [Reading(problem="its container has stopped"), good]


def test_a_connection_that_never_opens_is_not_opened_twice():
    tries = []

    def connect():
        tries.append(time.sleep(1.5))
        raise GpuyardError("too late")

    each = Sampler(connect, has_gpus=True)
    assert [read(each, 0.1).problem, read(each, 3600).problem] == ["it does not answer"] * 2
    until(lambda: read(each).problem == "too late", 20, 0.1)
    assert len(tries) == 1


def rank(name, *outputs, gpus=1, workload="train", job=True, **more):
    """A rank, with one reading for each of nvidia-smi's outputs."""
    metadata = {
        "uid": workload + name,
        "name": name,
        "annotations": {RANK: name},
        "labels": {"gpuyard.io/role": "main"},
    }
    main = {"name": "main", "env": [{"name": "GPUYARD_RUN"}] * job}
    body = {"metadata": metadata, "spec": {"nodeName": "a", "containers": [main]}}
    readings = [Reading(Counters(place, place / 2, 2**30), read_gpus(text)) for place, text in enumerate(outputs)]
    return Rank(workload, name, body, gpus, **more), readings


def steady(name, *uses, **more):
    return rank(name, *[query(*uses, card=more.get("workload", "") + name)] * 3, **{"gpus": len(uses), **more})


def marks(*ranks):
    return [each.marks for each in judged(ranks)]


def test_a_straggler_is_far_less_busy_than_its_own_peers():
    assert marks(steady("0", 99), steady("1", 60), steady("2", 80), steady("3", 97)) == [[], ["straggler"], [], []]
    assert marks(steady("0", 100, 100), steady("1", 100, 0)) == [[], ["straggler (GPU 1)", "idle (GPU 1)"]]
    assert marks(steady("0", 100), steady("0", 30, workload="other")) == [[], []]
    assert marks(steady("0", 100, job=False), steady("1", 30, job=False)) == [[], []]
    assert marks(steady("0", 0), steady("1", 4), steady("2", 5)) == [["idle"], ["idle"], []]


def test_nothing_is_marked_on_too_few_or_unknown_readings():
    pause, brief = rank("0", query(90), query(0), query(0)), rank("1", *[query(0, card="b")] * 2)
    lost = rank("2", *[query(0, card="c")] * 3, SAMPLES["lost-gpu"])
    assert marks(pause, brief, lost) == [[], [], []]
    assert [each.to_json()["idle"] for each in judged([pause, brief, lost])] == [False, None, None]


def test_a_shared_gpu_is_said_to_be_so_and_makes_no_straggler():
    labelled, same_card = steady("1", 10, takes_turns=True), [rank(name, *[query(20)] * 3) for name in "23"]
    found = judged([steady("0", 99), labelled, *same_card, steady("4", 0, 90, gpus=1), steady("5", 99)])
    assert [(each.shared, each.marks) for each in found] == [(False, []), *[(True, [])] * 4, (False, [])]
    assert (found[4].notes[0], found[1].to_json()["straggler"]) == ("it holds 1 and sees 2 GPUs", None)
    assert marks(steady("0", 0, takes_turns=True)) == [["idle"]]


def test_the_table_never_shows_an_unknown_as_zero():
    mig = rank("1", *[mig_query() + DATE + SAMPLES["mig-wide"]] * 3)
    dead = rank("2")[0], [Reading(problem="it \x1b[2J does not answer")] * 3
    found = judged([rank("0", query(0), query(50), query(100)), mig, dead, steady("3", 0, workload="w")])
    assert [" ".join(line.split()) for line, _ in use_lines(found)] == [
        "GPUs held: 4, idle: 1, use unknown: 2",
        "workload rank GPUs use history mark GPU GiB cores GiB note",
        "train 0 1 100% ▁▅█ - 2.0/22.5 0.5 1.0 -",
        "train 1 1 ? ??? - <0.1/10.8 0.5 1.0 MIG: NVIDIA reports no use for a partition",
        "train 2 1 ? ??? - ? ? ? it \\x1b[2J does not answer",
        "w 3 1 0% ▁▁▁ idle 2.0/22.5 0.5 1.0 -",
    ]
    keys = ("gpuUse", "gpuMemoryBytes", "cpuCores", "memoryBytes", "idle", "straggler")
    assert [found[2].to_json()[key] for key in keys] == [None] * 6
    assert [line.split()[:2] for line, _ in use_lines(found, height=4)[2:]] == [["w", "3"], ["3", "more"]]


@pytest.mark.parametrize("seconds", ["0", "nan", "1e9"])
def test_a_bad_interval_is_refused(seconds, tmp_path):
    done = gpuyard("top", "--interval", seconds, cwd=tmp_path)
    assert (done.returncode, "from 0.1 to 3600" in done.stderr) == (1, True)
