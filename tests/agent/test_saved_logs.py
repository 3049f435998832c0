"""A node serves only the newest part of a long log. The saved copy must not pass that off as the whole."""

import json

from gpuyard.agent.api import Refused
from gpuyard.agent.record import About, stored
from gpuyard.agent.saved_logs import copy_in, save_log
from gpuyard.agent.submission import Submission
from gpuyard.runs.saved_logs import SavedLog

NAME = "train-1230-k3x9q"


class Node:
    """An API server with one pod's log and one saved copy."""

    def __init__(self):
        self.served, self.copy = range(0), None

    def lines(self, path, **query):
        return (f"2026-12-30T10:00:{n:02}.000000000Z line {n}".encode() for n in self.served)

    def call(self, method, path, body=None, **query):
        if not (body or self.copy):
            raise Refused(404, "not found")
        self.copy = body or self.copy
        return self.copy

    def save(self, served, printed=None):
        """Returns the copy's lines. A pod that has `printed` so many has ended."""
        self.served = served
        about = About(NAME, "Job", "train", "a", "ada", 1, 0, 1, 0)
        metadata = {"name": f"gpuyard-run-{NAME}", "namespace": "n", "uid": "r"}
        record = {"metadata": metadata, "data": {"format": "2", "about": stored(about)}}
        state = {"terminated": {"message": json.dumps({"name": NAME, "lines": printed})}} if printed else {}
        status = {
            "phase": "Succeeded" if printed else "Running",
            "containerStatuses": [{"name": "main", "state": state}],
        }
        labels = {"gpuyard.io/role": "main", "gpuyard.io/workload": NAME}
        save_log(Submission(self, record), {"metadata": {"name": "p", "uid": "a1", "labels": labels}, "status": status})
        log = SavedLog(copy_in(self.copy), "", lambda: self.copy["binaryData"]["log"])
        return [line.text for line in log.lines(False, None)]


def test_a_whole_log_is_saved_once_and_without_a_remark():
    node = Node()
    node.save(range(2))
    assert node.save(range(3), printed=3) == ["line 0", "line 1", "line 2"]


def test_an_earlier_copy_is_kept_and_the_gap_is_marked():
    node = Node()
    node.save(range(2))
    node.save(range(5, 6))
    first, second, gap, *rest = node.save(range(5, 7), printed=7)
    assert (first, second, "may be missing" in gap, rest) == ("line 0", "line 1", True, ["line 5", "line 6"])


def test_a_log_that_was_rotated_before_any_copy_is_marked_as_cut():
    assert Node().save(range(5, 6), printed=6) == ["gpuyard: only the end of this log was saved", "line 5"]
