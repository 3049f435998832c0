"""Before a long run: do all members match, reach each other, and reduce at the same speed?"""

import json
import statistics
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gpuyard import agent
from gpuyard.access.fanout import ascend, nvidia
from gpuyard.access.fanout.member import Member, Result, on_all, ranges
from gpuyard.access.fanout.reading import NONE, UNKNOWN, Reading, tally
from gpuyard.base.text import decode

PORT = 29600
_TIMEOUT = 240


@dataclass
class Probe:
    facts: dict[str, str] = field(default_factory=dict)
    """What most members have."""
    problems: list[str] = field(default_factory=list)
    odd: list[str] = field(default_factory=list)
    """The members that the problems point at."""
    all_reduce: dict[str, Any] | None = None

    def add_problem(self, members: Sequence[Member], problem: str) -> None:
        names = [member.name for member in members]
        self.problems.append(f"rank {ranges(names)} ({', '.join(each.address for each in members[:4])}): {problem}")
        self.odd += [name for name in names if name not in self.odd]

    def add_problems(self, problems: dict[Member, list[str]]) -> None:
        """Adds each member's problems, with one line for those that have the same."""
        for problem in dict.fromkeys(each for own in problems.values() for each in own):
            self.add_problem([member for member, own in problems.items() if problem in own], problem)


def probe(members: Sequence[Member], python: str = "python3", port: int = PORT) -> Probe:
    report = Probe()
    script = decode(Path(agent.__file__).with_name("probe.py").read_bytes())

    def ask(group: Sequence[Member], step: str, arguments: Callable[[Member], list[Any]]) -> dict[Member, Any]:
        def argv(member: Member) -> list[str]:
            return [python, "-c", script, json.dumps([step, *arguments(member)])]

        answers = {}
        for member, result in zip(group, on_all(group, lambda each: each.run(argv(each), _TIMEOUT)), strict=True):
            lines = result.output.strip().splitlines() or ["no output"]
            if result.code == 0 and (found := [line for line in lines if line.startswith('{"')]):
                answers[member] = json.loads(found[-1])
            else:
                report.add_problem([member], f"the {step.replace('_', '-')} check failed: {lines[-1]}")
        return answers

    answers = ask(members, "facts", lambda _: [])
    alive = list(answers)
    readings = {member: _read(answer) for member, answer in answers.items()}
    report.add_problems({member: each.problems for member, each in readings.items()})
    _compare_facts(report, readings)
    report.add_problems({member: _unused_devices(each.facts) for member, each in readings.items()})

    chips = {member: ascend.chips(answer["npu_table"][1]) for member, answer in answers.items()}
    if any(chips.values()):
        report.facts["npu_health"] = tally(chip.health for own in chips.values() for chip in own)
    wired = {member: ids for member in alive if (ids := [chip.id for chip in chips[member] if chip.has_port])}
    if wired:
        _judge_ports(report, ask(list(wired), "npu_ports", lambda member: [wired[member]]), len(members) > 1)

    def place(member: Member) -> list[Any]:
        return [alive.index(member), [each.address for each in alive], port]

    if len(alive) > 1:
        connected = judge_mesh(report, alive, ask(alive, "mesh", place))
        backends = {answer.get("backend") for answer in answers.values()}
        if connected and len(backends) == 1 and None not in backends:
            results = ask(alive, "all_reduce", place)
            if wrong := [member for member, result in results.items() if not result["correct"]]:
                report.add_problem(wrong, "the all-reduce gave a wrong sum")
            report.all_reduce = min(results.values(), key=lambda each: each["bytes_per_second"], default=None)
    return report


def _read(answer: dict[str, Any]) -> Reading:
    gpus = nvidia.read(Result(*answer["gpu_query"]), Result(*answer["gpu_list"]))
    npus = ascend.read(Result(*answer["npu_table"]), answer["npu_driver"], answer["cann"])
    own = answer["facts"]
    if own.get("gpus_given") == "0" and gpus.problems:  # a pod without GPUs needs no driver
        gpus = Reading({"gpus": NONE, "driver": NONE})
    broken = [f"PyTorch does not load: {answer['torch_error'][:600]}"] if "torch_error" in answer else []
    return Reading({"python": own["python"]} | gpus.facts | npus.facts | own, gpus.problems + npus.problems + broken)


def _unused_devices(facts: dict[str, str]) -> list[str]:
    problems = []
    if facts.get("gpus_given", facts["gpus"]) not in ("0", NONE, UNKNOWN) and facts.get("gpus_in_torch") == "0":
        problems.append("it has GPUs and PyTorch sees none, so training would run on the CPU")
    if facts.get("npus", NONE) not in (NONE, UNKNOWN) and facts["torch"] not in (NONE, UNKNOWN):
        if "torch_npu" not in facts:
            problems.append("it has NPUs and no torch_npu, so training would run on the CPU")
        elif facts.get("npus_in_torch") == "0":
            problems.append("it has NPUs and PyTorch sees none, so training would run on the CPU")
    return problems


def _compare_facts(report: Probe, readings: dict[Member, Reading]) -> None:
    """Reports the members that differ from the most. What a failure already explains is not reported again."""
    for name in dict.fromkeys(key for each in readings.values() for key in each.facts):
        values = {member: each.facts.get(name, _absent(name, each)) for member, each in readings.items()}
        counts = Counter(values.values())
        usual, *others = sorted(counts, key=lambda value: (value == UNKNOWN, -counts[value]))
        report.facts[name] = usual
        for value in others:
            odd = [each for each in values if values[each] == value]
            if odd := [each for each in odd if value != UNKNOWN or not readings[each].problems]:
                report.add_problem(odd, f"{name.replace('_', ' ')} is {value}, where the others have {usual}")


def _absent(name: str, reading: Reading) -> str:
    """Returns the value of a fact that only other members gave: unknown if what would have given it failed."""
    from_torch = ("cuda", "nccl", "gpus_in_torch", "torch_npu", "npus_in_torch")
    sources = ("torch", "torch_npu") if name in from_torch else ("gpus",) if name == "mig" else ()
    return UNKNOWN if any(reading.facts.get(each) == UNKNOWN for each in sources) else NONE


def _judge_ports(report: Probe, answers: dict[Member, dict[str, str]], needed: bool) -> None:
    """Sums up the NPUs' own network ports. Their faults count only if there is another member to reach."""
    ports = {member: [ascend.port(int(chip), text) for chip, text in own.items()] for member, own in answers.items()}
    every = [each for own in ports.values() for each in own]
    report.facts["npu_links"] = tally(each.link for each in every) if every else UNKNOWN
    report.facts["npu_net_health"] = tally(each.health for each in every) if every else UNKNOWN
    if needed:
        report.add_problems({member: ascend.port_problems(own) for member, own in ports.items()})
        for address, count in Counter(each.address for each in every).items():
            if count > 1 and address not in (NONE, UNKNOWN):
                holders = [member for member, own in ports.items() if any(each.address == address for each in own)]
                report.add_problem(holders, f"{count} NPUs have the same IP address, {address}")


def judge_mesh(report: Probe, members: Sequence[Member], answers: dict[Member, Any]) -> bool:
    """Reports broken and slow links, and tells whether all members reach each other.

    A member is slow if each of its transfers ran at under half the others' speed.
    """
    broken = [
        (rank, other) for rank, each in enumerate(members) for other in answers.get(each, {}).get("unreached", [])
    ]
    whole = not broken and len(answers) == len(members)
    while broken:
        rank = Counter(end for source, target in broken for end in (target, source)).most_common(1)[0][0]
        for way, verb in ((1, "cannot be reached from"), (0, "cannot reach")):
            if peers := [members[link[1 - way]].name for link in broken if link[way] == rank]:
                report.add_problem([members[rank]], f"{verb} rank {ranges(peers)}")
        broken = [link for link in broken if rank not in link]
    speeds = {
        (rank, int(other)): speed
        for rank, member in enumerate(members)
        for other, speed in answers.get(member, {}).get("speeds", {}).items()
    }
    for rank, member in enumerate(members):
        own, rest = ([speed for link, speed in speeds.items() if (rank in link) == inside] for inside in (True, False))
        if own and rest and max(own) < statistics.median(rest) / 2:
            rates = (f"{rate * 8 / 1e9:.2f} Gbit/s" for rate in (max(own), statistics.median(rest)))
            report.add_problem([member], "its links carry at most {}, where the others carry {}".format(*rates))
    return whole
