"""`gpuyard hosts` through real sshd servers."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from gpuyard.access.fanout.hostfile import Host, read_hostfile
from gpuyard.base.errors import GpuyardError
from gpuyard.clients.tool_cache import conda_prefix
from gpuyard.sandbox.scratch import Scratch
from tests.fanout.samples import SAMPLES, stand_in
from tests.fanout.sshd import PASSWORD, Servers
from tests.realpods import software
from tests.realpods.test_torch import TRICKY, assert_learned
from tests.support import ROOT, at_a_terminal, gpuyard, until


def test_a_hostfile_as_people_write_it(tmp_path):
    (file := tmp_path / "hosts").write_bytes(
        b"\xef\xbb\xbf# all\r\n\r\n a slots=8 # master\r\nme@b:2222\t\r\n[::1]:22 slots = 2\r\n"
    )
    assert read_hostfile(file) == [Host("a", slots=8), Host("b", "me", 2222), Host("::1", None, 22, 2)]


@pytest.mark.parametrize("text", ["", "a\nA\n", "-oProxyCommand=x", "a:99999", "a slots=0", "a b"])
def test_a_bad_hostfile_is_refused(tmp_path, text):
    (file := tmp_path / "hosts").write_text(text)
    with pytest.raises(GpuyardError, match=str(file)):
        read_hostfile(file)


def test_wrong_usage_is_told_before_the_hostfile_is_read(tmp_path):
    assert gpuyard("hosts", "exec", cwd=tmp_path).returncode == 2
    assert "Cannot read the hostfile" in gpuyard("hosts", "exec", "--", "true", cwd=tmp_path).stderr


@pytest.fixture(scope="module")
def servers():
    with closing(Scratch()) as scratch:
        started = Servers(scratch, 2, f"{scratch.folder('bin')}:{software.python()}/bin:/usr/bin:/bin")
        started.dead_port, started.bin = scratch.free_port(), scratch.folder("bin")
        yield started


@pytest.fixture
def tools(servers):
    """A folder on the machines' PATH, for scripts that stand in for the vendors' tools."""
    yield servers.bin
    for tool in servers.bin.iterdir():
        tool.unlink()


def outputs(done):
    return [each["output"] for each in json.loads(done.stdout)["ranks"]]


def hosts(servers, command, *args, ports=None):
    return gpuyard(
        "hosts", command, "-H", servers.hostfile(ports or servers.ports), *servers.options, *args, timeout=240
    )


@pytest.mark.e2e
def test_exec_folds_output_and_survives_a_dead_host(servers):
    assert hosts(servers, "exec", "--", "printf", "%s", TRICKY).stdout == f"== rank 0-1: exit 0\n{TRICKY}\n"
    done = hosts(servers, "exec", "--json", "--", "echo up", ports=[servers.dead_port, *servers.ports])
    assert (done.returncode, [each["exitCode"] for each in json.loads(done.stdout)["ranks"]]) == (1, [255, 0, 0])
    assert "not started" in hosts(servers, "launch", "--", "true", ports=[servers.dead_port, *servers.ports]).stdout


@pytest.mark.e2e
def test_an_unknown_host_key_is_refused(servers):
    servers.known_hosts.write_text("")
    assert "pass --accept-new" in hosts(servers, "exec", "--", "true").stdout
    assert hosts(servers, "exec", "--accept-new", "--", "true").returncode == 0


@pytest.mark.e2e
@pytest.mark.parametrize(("password", "said"), [(PASSWORD, "rank 0-1: exit 0"), ("wrong", "Permission denied")])
def test_a_password_is_asked_for_once_and_not_shown(servers, password, said):
    options = ["-H", servers.hostfile(servers.ports), "-o", "PubkeyAuthentication=no", *servers.options]
    with at_a_terminal("hosts", "exec", *options, "--ask-password", "--", "true") as child:
        child.expect("SSH password: ")
        child.sendline(password)
        output = child.read()
    assert said in output
    assert password not in output


@pytest.mark.e2e
def test_launch_runs_torchrun_after_the_connection_has_gone(servers):
    out, script = servers.folder / "run", ROOT / "examples/train/with_torchrun.py"
    command = f"PYTHONDONTWRITEBYTECODE=1 OMP_NUM_THREADS=1 torchrun {script} --out {out} --steps 100"
    assert (
        hosts(servers, "launch", "--port", servers.dead_port, "--", command).stdout == "== rank 0-1: exit 0\nstarted\n"
    )
    log = hosts(servers, "logs", "--follow").stdout
    assert "[1] rank 1 of 2 on cpu, starting" in log
    assert log.count("gpuyard: exit code 0") == 2
    assert_learned(out)


@pytest.mark.e2e
def test_stop_ends_only_its_own_launch(servers):
    for name in ("mine", "other"):
        hosts(servers, "launch", "--name", name, "--", "setsid sleep 600 & sleep 600")
    assert "still running" in hosts(servers, "launch", "--name", "mine", "--", "true").stdout
    outcomes = [hosts(servers, "stop", "--name", name).stdout.splitlines()[1] for name in ("mine", "mine", "other")]
    assert outcomes == ["stopped", "not running", "stopped"]


@pytest.mark.e2e
def test_probe_names_the_odd_machine(servers, tools):
    """There is no GPU here, so nvidia-smi is a script."""
    (tool := tools / "nvidia-smi").write_text('#!/bin/sh\necho "H100, 570.${HOME##*-}"\n')
    tool.chmod(0o755)
    report = json.loads(hosts(servers, "probe", "--json").stdout)
    assert report["problems"] == [
        "rank 1 (127.0.0.1): driver is 570.1, where the others have 570.0",
        "rank 0-1 (127.0.0.1, 127.0.0.1): it has GPUs and PyTorch sees none, so training would run on the CPU",
    ]
    assert report["all_reduce"]["backend"] == "gloo"


@pytest.mark.e2e
def test_one_rank_gets_all_machines_as_launchers_want_them(servers, tools):
    stand_in(tools, "npu-smi", SAMPLES["a3"])
    first, second = (f"{servers.user}@127.0.0.1:{port}" for port in servers.ports)
    (file := servers.folder / "by-hand").write_text(
        f"# ours\n{first} slots = 8 # master\n\n[::1]:{servers.dead_port} slots=3\n{second}"
    )
    script = 'echo $GPUYARD_RANK $GPUYARD_HOSTS; while read -r host n; do echo "$host|$n"; done < "$GPUYARD_HOSTFILE"'
    done = gpuyard("hosts", "exec", "-H", file, *servers.options, "--rank", "2", "--json", "--", script)
    listed = "127.0.0.1|slots=8\n::1|slots=3\n127.0.0.1|slots=2\n"
    assert (outputs(done), done.stderr) == ([f"2 127.0.0.1,::1,127.0.0.1\n{listed}"], "")


@pytest.mark.e2e
def test_a_count_that_is_unknown_is_told(servers, tools):
    stand_in(tools, "npu-smi", SAMPLES["npu-in-use"], code=187)
    ports = [servers.ports[0], servers.dead_port]
    done = hosts(servers, "exec", "--rank", "0", "--json", "--", 'cat "$GPUYARD_HOSTFILE"', ports=ports)
    assert outputs(done) == ["127.0.0.1 slots=unknown\n" * 2]
    busy, dead = done.stderr.splitlines()
    assert "rank 0" in busy and "Give it slots=N" in busy and "the device is used" in busy
    assert "rank 1" in dead and "Connection refused" in dead
    refused = hosts(servers, "launch", "--name", "guess", "--", "true")
    assert (refused.returncode, "Nothing was started" in refused.stderr) == (1, True)
    assert "nothing was launched here" in str(hosts(servers, "logs", "--name", "guess"))


@pytest.mark.e2e
def test_a_command_that_needs_the_hostfile_does_not_run_without_it(servers, tools):
    stand_in(tools, "mktemp", "", code=1)
    assert hosts(servers, "exec", "--", "true").returncode == 0
    done = hosts(servers, "exec", "--json", "--", 'echo started "$GPUYARD_HOSTFILE"')
    assert (done.returncode, "started" in "".join(outputs(done))) == (1, False)


@pytest.mark.e2e
@pytest.mark.long
def test_a_tool_that_hangs_does_not_stop_the_command(servers, tools):
    (tool := tools / "nvidia-smi").write_text("#!/bin/sh\nexec sleep 60\n")
    tool.chmod(0o755)
    for timeout, cause in (("60", "nvidia-smi did not answer in time"), ("5", "no answer within 5 s")):
        done = hosts(servers, "exec", "--timeout", timeout, "--json", "--", "echo up")
        assert (outputs(done), done.stderr.count(cause)) == (["up\n"] * 2, 2)


@pytest.mark.e2e
def test_each_run_has_a_hostfile_of_its_own_until_it_ends(servers):
    def run(ending):
        return outputs(hosts(servers, "exec", "--json", "--", f'echo "$GPUYARD_HOSTFILE"; {ending}'))

    with ThreadPoolExecutor(3) as pool:
        slow, failed, killed = pool.map(run, ['sleep 3; wc -l < "$GPUYARD_HOSTFILE"', "exit 3", "kill -9 $$"])
    assert [each.split()[1] for each in slow] == ["2", "2"]
    files = {Path(each.split()[0]) for each in slow + failed + killed}
    assert len(files) == 6
    until(lambda: not any(file.exists() for file in files), 10, 0.1)


@pytest.mark.e2e
def test_a_command_runs_as_it_would_through_ssh(servers):
    """No other process has its words, so `pkill -f` finds only what is meant."""
    assert outputs(hosts(servers, "exec", "--json", "--", "A=b", "printenv", "A")) == ["b\n"] * 2
    assert hosts(servers, "exec", "--", "ulimit", "-n").returncode == 0
    script = "grep -lsa a-word-of-its-own /proc/$PPID/cmdline; echo $?"
    assert outputs(hosts(servers, "exec", "--json", "--", script)) == ["1\n"] * 2


@pytest.mark.e2e
@pytest.mark.long
def test_a_launch_counts_npus_and_keeps_its_hostfile_until_it_is_stopped(servers, tools):
    stand_in(tools, "npu-smi", SAMPLES["310p"])
    script = 'echo $NPROC_PER_NODE $PET_NPROC_PER_NODE "$GPUYARD_HOSTFILE"; sleep 600'
    assert hosts(servers, "launch", "--name", "npu", "--", script).returncode == 0
    _, count, for_torchrun, file = until(lambda: hosts(servers, "logs", "--name", "npu", "--rank", "1").stdout.split())
    assert (count, for_torchrun, Path(file).read_text()) == ("2", "2", "127.0.0.1 slots=2\n" * 2)
    hosts(servers, "stop", "--name", "npu")
    until(lambda: not Path(file).exists(), 10, 0.1)


@pytest.mark.e2e
@pytest.mark.long
def test_open_mpi_starts_a_process_for_each_slot(servers, tools):
    stand_in(tools, "nvidia-smi", SAMPLES["mig"])
    mpirun = conda_prefix("openmpi", "openmpi=5") / "bin/mpirun"
    script = f'{mpirun} --hostfile "$GPUYARD_HOSTFILE" --bind-to none printenv OMPI_COMM_WORLD_RANK | sort'
    assert outputs(hosts(servers, "exec", "--json", "--", script, ports=servers.ports[:1])) == ["0\n1\n2\n3\n"]
    stand_in(tools, "nvidia-smi", "", code=9)
    assert not outputs(hosts(servers, "exec", "--json", "--", script, ports=servers.ports[:1]))[0].endswith("0\n")


def test_a_hostfile_in_another_encoding_is_told_so(tmp_path):
    (file := tmp_path / "hosts").write_text("a\nb\n", "utf-16")
    with pytest.raises(GpuyardError, match="Save it as UTF-8"):
        read_hostfile(file)
