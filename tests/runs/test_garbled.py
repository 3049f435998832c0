"""Drawn damage to what a member can write. Each reader either refuses it, or gives what can be used and printed."""

import base64
import contextlib
import copy
import json
import random
import tracemalloc
import zlib

import pytest

from gpuyard.agent.history import Attempt, History, history_in
from gpuyard.agent.record import Clock, Garbled, Resumed, stored
from gpuyard.agent.submission import Submission, packed, readable, unpacked
from gpuyard.base.errors import GpuyardError
from gpuyard.base.keys import walk
from gpuyard.plan.publishing import publish
from gpuyard.runs.listing import statuses
from gpuyard.stack.model.publication import Publication
from tests.runs.test_stored import PLAN, STORED
from tests.support import edited

ODD = [
    *(True, -1, 0, 10**30, 0.5, float("nan"), float("inf")),
    *("", "\ud800", "../a?b", "a" * 300, "train-0101-bbbbb"),
    *([], [[]], [None], ["a", "b"], [["Job", "a", "b"]], [["A", []]], {}, {"\udfff": None}),
    json.loads("[" * 300 + "]" * 300),
]


class Empty:
    """A cluster with nothing else in it."""

    def call(self, method, path, body=None, **query):
        assert path.isascii()
        assert not {*" ?%."} & {*path.partition("/namespaces/")[2]}
        return {}

    def list(self, *args, **query):
        return []


def damaged(draw, text):
    value = json.loads(text)
    if not (path := draw.choice([path for path, _ in walk(value)])):
        return json.dumps(draw.choice(ODD))
    is_dropped = isinstance(path[-1], str) and draw.random() < 0.1
    return json.dumps(edited(value, {path: None if is_dropped else draw.choice(ODD)}))


def test_a_record():
    (stored_record,), draw, listed = STORED["records"], random.Random(1), 0
    whole = copy.deepcopy(stored_record)
    whole["data"]["about"] = stored(Submission(None, whole).about)
    whole["data"] |= {"clock.1": stored(Clock(1, 1)), "resumed.1": stored(Resumed(1, 1, {}, ["a-0101-bbbbb"]))}
    for _ in range(800):
        record, key = copy.deepcopy(whole), draw.choice([*whole["data"], *["about"] * 8, "objects"])
        if key == "objects":
            record["binaryData"][key] = packed(damaged(draw, unpacked(whole["binaryData"][key])).encode())
        else:
            record["data"][draw.choice([key] * 9 + ["end.7"])] = damaged(draw, whole["data"][key])
        for each in readable(Empty(), [record]):
            json.dumps(
                [run.to_json() for run in statuses(Empty(), [each])], allow_nan=False, ensure_ascii=False
            ).encode()
            with contextlib.suppress(Garbled):
                assert each.objects(0)[0]["metadata"]["name"] == each.runs[0]
            listed += 1
    assert 100 < listed < 700


def test_a_history():
    draw, text = random.Random(2), stored(History([Attempt(1, 2, 3, 4, "failed", "why")], avoided={"node": "why"}))
    found = [history_in({"data": {"history": damaged(draw, text)}}) for _ in range(500)]
    for history in filter(None, found):
        assert all(seconds >= 0 for each in history.attempts for seconds in each.times(5).values())
        json.dumps(json.loads(stored(history)), allow_nan=False, ensure_ascii=False).encode()
    assert 0 < found.count(None) < len(found)


def test_a_publication():
    draw, text, refused = random.Random(3), publish(PLAN).to_text(), 0
    for key in json.loads(text):
        for value in draw.sample(ODD, 12):
            try:
                found = Publication.from_text(json.dumps(json.loads(text) | {key: value}))
                assert isinstance(found.prefix + found.namespace + found.project + found.stack, str)
            except GpuyardError:
                refused += 1
    assert refused


def test_a_bomb_is_not_unpacked():
    packer = zlib.compressobj(1)
    bomb = base64.b64encode(b"".join(packer.compress(bytes(10**7)) for _ in range(20)) + packer.flush()).decode()
    tracemalloc.start()
    try:
        with pytest.raises(Garbled, match="too large"):
            unpacked(bomb)
        assert tracemalloc.get_traced_memory()[1] < 10**8
    finally:
        tracemalloc.stop()
