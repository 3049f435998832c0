"""The record of one `gpuyard submit`, or of one job from `pulumi up`, and the steps that start and end its runs.

The record is one ConfigMap. For a submit it holds the objects of its runs, so making it is the one write that submits
them all. Client and keeper both take the later steps, and each can be taken twice with no harm.
"""

from __future__ import annotations

import base64
import json
import re
import secrets
import time
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from gpuyard.agent import api as kube
from gpuyard.agent.api import ROLE, STACK, WORKLOAD, created, listed, owned_by, path_of, unless
from gpuyard.agent.pod_states import has_gpus
from gpuyard.agent.record import FORMAT, JOB, PART, About, Clock, Closing, End, Garbled, Made, Resumed, read, stored

if TYPE_CHECKING:
    from gpuyard.agent.api import Api, Object

REFUSALS = (400, 403, 404, 405, 413, 422)
"""The answers after which making an object is not worth trying again."""
_MOST_OBJECTS, _MOST_OBJECT_BYTES, _MOST_LOG_BYTES = 100, 8_000_000, 32_000_000


def of_runs(keys: Iterable[str]) -> str:
    """Returns a selector for the objects of these runs. For many runs, it selects those of all."""
    few = set(keys)
    return f"{WORKLOAD} in ({','.join(sorted(few))})" if len(few) <= 100 else WORKLOAD


def packed(data: bytes) -> str:
    return base64.b64encode(zlib.compress(data)).decode()


def unpacked(text: str, most: int = _MOST_LOG_BYTES) -> bytes:
    """Raises Garbled for what is damaged, or has more than `most` bytes. One megabyte can unpack to a thousand."""
    try:
        data = (stream := zlib.decompressobj()).decompress(base64.b64decode(text), most + 1)
    except (TypeError, ValueError, zlib.error):
        raise Garbled("its packed data is damaged") from None
    if len(data) > most or not stream.eof:
        raise Garbled("its packed data is too large, or is cut short")
    return data


def record_name(name: str) -> str:
    return f"gpuyard-run-{name}"


def code_name(name: str) -> str:
    return f"gpuyard-code-{name}"


def secret_name(name: str) -> str:
    return f"gpuyard-secret-{name}"


def placeholders(name: str, variables: int) -> list[str]:
    """Returns what the record's objects have in place of a sweep's run name, and of each of its values."""
    return [f"{name}-nnn", *(f"<{name}:{index}>" for index in range(variables))]


def advanced(clock: Clock, pods: list[Object], now: int, over: bool = False) -> Clock:
    """Returns a run's clock, moved on by what its pods show."""
    spans = []
    for pod in (each for each in pods if each["status"].get("startTime")):
        start, end = kube.span_of(pod)
        if end is None or end > clock.until:
            spans.append((max(start, clock.until), end))
    if not (since := clock.since or min((start for start, _ in spans), default=None)):
        return clock
    clock = replace(clock, started=clock.started or since, since=since)
    if not over and any(end is None for _, end in spans):
        return clock
    end = max(since, *(end or now for _, end in spans or [(0, min(now, clock.lease or now))]))
    return replace(clock, since=None, until=end, seconds=clock.seconds + end - since, lease=None)


def readable(api: Api, records: Iterable[Object], garbled: dict[str, str] | None = None) -> Iterator[Submission]:
    """Yields the records that can be read. Each other goes into `garbled`, by its name, with what is wrong."""
    for record in records:
        try:
            yield Submission(api, record)
        except Garbled as error:
            ({} if garbled is None else garbled)[record["metadata"]["name"]] = str(error)


def latest_of_jobs(api: Api, namespace: str, stack: str) -> dict[str, Submission]:
    """Returns the newest record of each job from `up`, by the job's key."""
    selector = f"{STACK}={stack},{PART}=record,{JOB}"
    found = readable(
        api, unless(403, api, "GET", path_of("ConfigMap", namespace), labelSelector=selector).get("items", ())
    )
    ordered = sorted((each for each in found if each.is_from_up), key=lambda each: (each.about.submitted, each.version))
    return {each.about.workload: each for each in ordered}


class Submission:
    """One record. `made`, `clocks` and `ends` say how far each run has come, by its number. Raises Garbled.

    Its team is that of its namespace, whatever it says itself.
    """

    def __init__(self, api: Api, record: Object) -> None:
        self.api = api
        data = record.get("data") or {}
        if data.get("format") not in [str(each + 1) for each in range(FORMAT)]:
            raise Garbled("its format is unknown, so a later release may have written it")
        about, metadata = read(About, data.get("about", "")), record["metadata"]
        if metadata["name"] != record_name(about.name):
            raise Garbled("it has another run's name")
        if record.get("immutable"):
            raise Garbled("it has been made immutable")
        self.name, self.namespace = about.name, str(metadata["namespace"])
        self.labels: dict[str, str] = metadata.get("labels") or {}
        before, _, after = self.namespace.partition(f"{self.labels.get(STACK)}-")
        team = None if before else after
        if team and about.job_uid:
            raise Garbled("it claims to be from pulumi up, which starts no job for a team")
        self.about = about if about.team == team else replace(about, team=team)
        self.runs = [f"{self.name}-{index}" for index in range(about.count)] if about.sweep else [self.name]
        self._load(record)

    @property
    def is_from_up(self) -> bool:
        return bool(self.about.job_uid)

    @property
    def version(self) -> str:
        return str(self.record["metadata"].get("resourceVersion", ""))

    def named(self, name: str) -> list[int]:
        """Returns the runs that a name means: one, all of the sweep, or none."""
        if name == self.name:
            return list(range(len(self.runs)))
        return [self.runs.index(name)] if name in self.runs else []

    def key(self, index: int) -> str:
        """Returns the workload label of a run's objects. Each run of a job from `up` has the same."""
        return self.about.workload if self.is_from_up else self.runs[index]

    def job_name(self, index: int) -> str:
        return self.about.job_name or self.runs[index]

    def is_its(self, job: Object) -> bool:
        """Tells whether a job of a run's name is that run's, and not one that an update put in its place."""
        return bool(job["kind"] == self.about.kind and self.about.job_uid in (None, kube.first_uid(job)))

    def own(self, pods: Iterable[Object], before: float = float("inf")) -> list[Object]:
        """Returns those of the pods with a run's label that are the run's."""
        if not self.is_from_up:
            return list(pods)
        if end := self.ends.get(0):
            before = end.at + (end.phase != "stopped")
        working = (pod for pod in pods if pod["metadata"]["labels"].get(ROLE) != "after")
        return [pod for pod in working if self.about.submitted <= created(pod) < before]

    def charged(self, pods: Iterable[Object]) -> list[Object]:
        """Returns the pods by which a run's clock goes. Ray's head alone does not hold the GPUs that it waits for."""
        return [pod for pod in pods if has_gpus(pod) or not self.about.gpus]

    def values(self, index: int) -> dict[str, str]:
        """Returns the sweep's values for one run. The last variable changes fastest."""
        chosen = []
        for name, values in reversed(self.about.sweep):
            index, place = divmod(index, len(values))
            chosen.append((name, values[place]))
        return dict(reversed(chosen))

    def overrides(self, index: int) -> dict[str, Any]:
        return self.resumed[index].overrides if index in self.resumed else self.about.overrides

    def note(self, parts: dict[str, Any], **more: Object) -> None:
        """Stores parts under their keys. None removes one."""
        patch = {"data": {key: part and stored(part) for key, part in parts.items()}, **more}
        self._load(self.api.call("PATCH", path_of("ConfigMap", self.namespace, record_name(self.name)), patch))

    def unfinished(self) -> list[int]:
        return [index for index in range(len(self.runs)) if index not in self.ends]

    def runs_before(self, index: int) -> list[str]:
        """Returns the runs and sweeps that must succeed before a run starts. There are none once it has."""
        if index in self.resumed:
            return [] if index in self.made else self.resumed[index].after_runs
        return [] if self._has_begun() else self.about.after_runs

    def objects_before(self, index: int) -> list[list[str]]:
        """Returns the stack's jobs and services that a run's template waits for, until the run has started."""
        if index in self.resumed:
            return [] if index in self.made or self.resumed[index].seconds else self.about.after
        return [] if self._has_begun() else self.about.after

    def _has_begun(self) -> bool:
        return bool(self.clocks) if self.is_from_up else any(index not in self.resumed for index in self.made)

    def due(self, leaving: int = 0) -> list[int]:
        """Returns the runs for which the sweep has room. `leaving` runs have ended, and still have pods."""
        unfinished = self.unfinished()
        waiting = [index for index in unfinished if index not in self.made]
        return waiting[: max(self.about.parallel - leaving - len(unfinished) + len(waiting), 0)]

    def objects(self, index: int, part: str = "objects") -> list[Object]:
        """Returns a run's objects, its Job or RayJob first, or another packed `part`. Raises Garbled."""
        # Kubernetes turns $$ into $, and would expand $(NAME).
        values = [self.runs[index], *(each.replace("$", "$$") for each in self.values(index).values())]
        marks = placeholders(self.name, len(values) - 1)
        given = {mark: json.dumps(value)[1:-1] for mark, value in zip(marks, values)}  # noqa: B905, for Python 3.9
        key = f"{part}.{index}" if index in self.resumed else part
        text = unpacked((self.record.get("binaryData") or {}).get(key, ""), _MOST_OBJECT_BYTES)
        if sum(text.count(mark.encode()) * len(value) for mark, value in given.items()) > _MOST_OBJECT_BYTES:
            raise Garbled("its objects are too large")
        found = _objects_in(re.sub("|".join(given), lambda mark: given[mark[0]], text.decode("utf-8", "replace")))
        if (found[0]["kind"], found[0]["metadata"]["name"]) != (self.about.kind, self.job_name(index)):
            raise Garbled("its objects are another run's")
        return found

    def make(self, index: int, body: Object) -> Object:
        """Makes a run's job from `body`, and then what belongs to a submitted run's job. Returns the job."""
        job = unless(409, self.api, "POST", path_of(self.about.kind, self.namespace), body) or self.job(index)
        for other in self.objects(index)[1:] if job and not self.is_from_up else []:
            other["metadata"]["ownerReferences"] = owned_by(job)
            if other["kind"] == "Secret":
                other["stringData"] = {key: secrets.token_hex(24) for key in other.get("stringData", ())}
            unless(409, self.api, "POST", path_of(other["kind"], self.namespace), other)
        return job

    def start(self, index: int) -> Object:
        """Makes a run's objects, and returns its job. One that is damaged or is refused ends the run."""
        job: Object = {}
        try:
            job = self.make(index, self.objects(index)[0])
        except Garbled as error:
            self.end({index: []}, "failed", f"its record cannot be used: {error}")
        except Exception as error:
            if getattr(error, "status", None) not in REFUSALS:
                raise
            self.end({index: []}, "failed", str(error)[:500])
        else:
            self.note({f"made.{index}": Made(int(time.time()))})
        if index in self.ends:  # refused, or stopped meanwhile
            self.remove(index)
        return {} if index in self.ends else job

    def job(self, index: int) -> Object:
        """Returns what has the name of a run's job, if anything does."""
        return unless(404, self.api, "GET", path_of(self.about.kind, self.namespace, self.job_name(index)))

    def remove(self, index: int) -> None:
        """Deletes a run's job. One from `up` goes with its gate, and only while no update has replaced it."""
        jobs = [(self.about.kind, self.job_name(index))]
        if self.is_from_up:
            if not ((job := self.job(index)) and self.is_its(job)):
                return
            gates = listed(self.api, "Job", self.namespace, f"{of_runs([self.key(index)])},{ROLE}=after")
            jobs += [
                ("Job", each["metadata"]["name"]) for each in gates if each["metadata"]["name"] == f"{jobs[0][1]}-after"
            ]
        for kind, name in reversed(jobs):
            unless(404, self.api, "DELETE", path_of(kind, self.namespace, name), {"propagationPolicy": "Background"})

    def end(
        self,
        runs: dict[int, list[Object]],
        phase: str,
        detail: str,
        *,
        asked_for: bool = False,
        at: int = 0,
        **more: Object,
    ) -> None:
        """Records that runs have ended, now or `at` another time. `runs` has the pods of each."""
        at, parts = at or int(time.time()), dict[str, Any]()
        for index, pods in runs.items():
            clock = advanced(self.clocks.get(index, Clock()), self.charged(pods), at, over=True)
            parts |= {
                f"end.{index}": End(phase, detail, at, clock.started, clock.seconds, asked_for),
                f"clock.{index}": None,
            }
        self.note(parts, **more)

    def _load(self, record: Object) -> None:
        kinds = {"made": Made, "clock": Clock, "end": End, "resumed": Resumed, "closed": Closing}
        parts: dict[str, dict[int, Any]] = {what: {} for what in kinds}
        for key, text in record["data"].items():
            what, _, number = key.partition(".")
            if what in parts and number.isdecimal():
                if int(number) >= len(self.runs):
                    raise Garbled("it speaks of a run that it does not have")
                parts[what][int(number)] = read(kinds[what], text)
        self.record: Object = record | {"apiVersion": "v1", "kind": "ConfigMap"}
        self.made: dict[int, Made] = parts["made"]
        self.clocks: dict[int, Clock] = parts["clock"]
        self.ends: dict[int, End] = parts["end"]
        self.resumed: dict[int, Resumed] = parts["resumed"]
        self.closing: Closing | None = parts["closed"].get(0)


def _objects_in(text: str) -> list[Object]:
    """Returns a run's objects, if they have what the keeper reads of them. The API server judges the rest."""
    try:
        found = json.loads(text)
        if 0 < len(found) <= _MOST_OBJECTS and all(
            re.fullmatch("[A-Za-z]+", each["kind"])
            and isinstance(each["metadata"]["name"], str)
            and isinstance(each["metadata"].get("labels", {}), dict)
            and isinstance(each.get("stringData", {}), dict)
            for each in found
        ):
            return list(found)
    except (LookupError, TypeError, ValueError, RecursionError):
        pass
    raise Garbled("its objects are damaged")
