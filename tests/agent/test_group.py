"""The program that starts, stops and restarts a torch-job's ranks together, as processes on loopback."""

import contextlib
import os
import socket
import subprocess
import sys

import pytest

from tests.support import until

STAY = "until [ -e finish ]; do sleep 0.1; done"


class Job:
    """Each attempt of each rank adds a line to that rank's file."""

    def __init__(self, folder, exit_stack):
        self.folder, self._exit_stack = folder, exit_stack
        with socket.create_server(("127.0.0.1", 0)) as free:
            self._port = free.getsockname()[1]

    def start(self, rank, command=STAY, retries=0, start_timeout=60, time_limit=0):
        limits = map(str, (2, retries, start_timeout, time_limit))
        argv = [
            sys.executable,
            "-m",
            "gpuyard.agent",
            "group",
            "127.0.0.1",
            *limits,
            "sh",
            "-c",
            f"echo >> {rank}; {command}",
        ]
        env = os.environ | {"GPUYARD_RANK": str(rank), "GPUYARD_GROUP_PORT": str(self._port)}
        process = self._exit_stack.enter_context(subprocess.Popen(argv, cwd=self.folder, env=env))
        self._exit_stack.callback(process.terminate)
        return process

    def attempts(self):
        return [len(file.read_text()) if (file := self.folder / rank).exists() else 0 for rank in "01"]

    def finish(self, attempts):
        until(lambda: self.attempts() == attempts, 60, 0.05)
        (self.folder / "finish").touch()


@pytest.fixture
def job(tmp_path):
    with contextlib.ExitStack() as exit_stack:
        yield Job(tmp_path, exit_stack)


def fail_once_both_run(code):
    return f"until [ -s 0 ] && [ -s 1 ]; do sleep 0.1; done; exit {code}"


@pytest.mark.parametrize("culprit", [0, 1])
def test_after_a_failure_all_ranks_start_again_and_only_the_culprit_exits(job, culprit):
    other = job.start(1 - culprit, retries=1)
    assert job.start(culprit, fail_once_both_run(3), retries=1).wait(60) == 3
    assert other.poll() is None
    replacement = job.start(culprit, retries=1)
    job.finish([2, 2])
    assert (other.wait(60), replacement.wait(60)) == (0, 0)


def test_with_no_retry_left_the_others_stop(job):
    other = job.start(0)
    assert (job.start(1, fail_once_both_run(3)).wait(60), other.wait(60), job.attempts()) == (3, 0, [1, 1])


def test_a_preemption_uses_no_retry(job):
    other, preempted = job.start(0), job.start(1)
    until(lambda: job.attempts() == [1, 1], 60, 0.05)
    preempted.terminate()
    assert preempted.wait(60) == 143
    replacement = job.start(1)
    job.finish([2, 2])
    assert (other.wait(60), replacement.wait(60)) == (0, 0)


def test_a_rank_that_stays_alone_never_starts(job):
    assert (job.start(0, start_timeout=1).wait(60), job.attempts()) == (222, [0, 0])


def test_the_time_limit_is_final(job):
    ranks = [job.start(rank, retries=5, time_limit=1) for rank in (0, 1)]
    assert (sorted(each.wait(60) for each in ranks), job.attempts()) == ([0, 124], [1, 1])
