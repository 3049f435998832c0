"""Copies the end of a pod's log into a ConfigMap, which outlives the pod."""

from __future__ import annotations

import contextlib
import json
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

from gpuyard.agent.api import RANK, ROLE, WORKLOAD, annotations_of, is_active, owned_by, path_of, unless
from gpuyard.agent.pod_states import report_left_by
from gpuyard.agent.record import PART, SUBMISSION, Garbled, read
from gpuyard.agent.submission import Submission, packed, unpacked

if TYPE_CHECKING:
    from gpuyard.agent.api import Object

LOG_BYTES, SWEEP_LOG_BYTES, LEAST_LOG_BYTES = 900_000, 100_000_000, 16_000
"""How much compressed log is saved: for one run, for a whole sweep, and at the least for one pod."""
_GAP = b"gpuyard: lines may be missing here, because the node had already dropped them"


@dataclass(frozen=True)
class Copy:
    """What is known of a saved log."""

    rank: str
    pod: str
    """Its uid."""
    cut: bool
    final: bool
    rotated: bool = False


def copy_in(stored: Object) -> Copy | None:
    """Returns what a ConfigMap says of its log, unless that is garbled."""
    with contextlib.suppress(Garbled):
        copy = read(Copy, stored.get("data", {}).get("about", ""))
        if re.fullmatch(r"[-0-9a-f]{1,36}", copy.pod) and len(copy.rank) < 64 and "log" in stored.get("binaryData", {}):
            return copy
    return None


def save_log(submission: Submission, pod: Object) -> int:
    """Saves a pod's log, and returns the size of the copy.

    A node serves only the last few megabytes, so the lines of an earlier copy are kept in front of those.
    """
    api, namespace, about = submission.api, submission.namespace, pod["metadata"]
    if (role := about["labels"].get(ROLE)) not in ("main", "head", "submitter"):
        return 0
    room = min(LOG_BYTES, SWEEP_LOG_BYTES // len(submission.runs)) // max(submission.about.logs, 1)
    room, name = max(room, LEAST_LOG_BYTES), f"gpuyard-log-{about['uid']}"
    query = {"container": "main", "timestamps": "true", "tailLines": str(room // 10)}
    served = list(api.lines(path_of("Pod", namespace, about["name"]) + "/log", **query))
    if served and not served[0][:4].isdigit():  # the kubelet's own word that the container has gone
        return 0
    earlier = unless(404, api, "GET", path_of("ConfigMap", namespace, name))
    lines, cut = served, len(served) >= room // 10
    printed = report.lines if (report := report_left_by(pod)) else 0
    rotated = not cut and printed > len(served)
    if not cut and (copy := copy_in(earlier)):
        lines = joined(unpacked(earlier["binaryData"]["log"]).split(b"\n"), served)
        rotated, cut = rotated or len(lines) > len(served), copy.cut
    cut = cut or (printed > len(lines) and not any(line.endswith(_GAP) for line in lines))
    while len(content := packed(b"\n".join(lines))) > room * 4 // 3:
        lines, cut = lines[len(lines) // 4 + 1 :], True
    rank = annotations_of(pod).get(RANK, "0") if role == "main" else role
    labels = {SUBMISSION: submission.name, PART: "log", WORKLOAD: about["labels"][WORKLOAD]}
    facts = vars(Copy(rank, about["uid"], cut, not is_active(pod), rotated))
    body = {
        "metadata": {"name": name, "labels": labels, "ownerReferences": owned_by(submission.record)},
        "data": {"about": json.dumps(facts)},
        "binaryData": {"log": content},
    }
    if (lines or cut) and (earlier or not unless(409, api, "POST", path_of("ConfigMap", namespace), body)):
        api.call("PATCH", path_of("ConfigMap", namespace, name), body)
    return len(content) * 3 // 4


def joined(earlier: list[bytes], later: list[bytes]) -> list[bytes]:
    """Returns two readings of one log as one. Each line starts with its time."""
    if not later or not earlier:
        return earlier or later
    if later[0] in earlier:
        return earlier[: earlier.index(later[0])] + later
    first = later[0].partition(b" ")[0]
    return later if earlier[0] > first else [*earlier, first + b" " + _GAP, *later]
