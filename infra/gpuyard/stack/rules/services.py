"""A service must be reachable, and `needs` must name one."""

import re
from collections.abc import Iterator

from gpuyard.base.findings import Finding, Rule
from gpuyard.base.keys import KeyPath
from gpuyard.stack.model.plan import Draft, WorkloadPlan
from gpuyard.stack.rules.references import cycle
from gpuyard.stack.spec.templates import Submittable
from gpuyard.stack.spec.workloads import Program, Service

NEEDS = Rule(
    "needs", "`needs` can list only enabled services, and they must not wait for each other in a cycle.", fatal=True
)
EXPOSED = Rule(
    "exposed",
    "`expose` is only for a workload that `pulumi up` starts, and a load balancer's other keys need it.",
)
DOMAIN = Rule("domain", "A `domain` leads to one workload, and its issuer must be able to certify it.")
ONLY_TEMPLATES = Rule(
    "server-template",
    "A workspace or service takes `timeLimit` only with `start: manual`, and then no key that shares it with others.",
)
LOOPBACK = Rule("localhost-only", "A service must listen on every address, or nothing outside its pod can reach it.")

_PRIVATE_ENDINGS = ("internal", "local", "localhost", "test", "example", "invalid", "lan", "home", "corp", "arpa")
_LOOPBACK_FLAG = re.compile(r"--(host|bind|bind[-_]addr|ip|address)[= ](localhost|127\.0\.0\.1)\b")
_LOCAL_BY_DEFAULT = {
    r"(^|[\s/])tensorboard\s+(serve\s+)?--": ("--bind_all", "--host"),
    r"(^|[\s/])uvicorn\s+[\w.]+:": ("--host=0.0.0.0", "UVICORN_HOST"),
    r"\bflask\s+(--app[= ]\S+\s+)?run\b": ("--host=0.0.0.0", "-h ", "FLASK_RUN_HOST"),
}
"""Programs that listen only on localhost unless they are told otherwise, and the words that tell them."""


def check(plan: Draft) -> Iterator[Finding]:
    for workload in plan.workloads.values():
        yield from _needs(plan, workload)
        if isinstance(spec := workload.spec, Service) and spec.expose != "none" and spec.is_manual:
            at = (*workload.path, "expose")
            yield EXPOSED.error(at, "a submitted run gets no load balancer", "and use gpuyard open RUN", {at: None})
        elif isinstance(spec, Service) and spec.password_secret and spec.expose == "none" and not spec.has_own_login:
            at = (*workload.path, "passwordSecret")
            yield EXPOSED.warning(at, "only a load balancer asks for this password", "or set expose", {at: None})
        if isinstance(spec, Submittable) and spec.time_limit and not spec.is_manual:
            at = (*workload.path, "timeLimit")
            message = f"a {spec.kind} that pulumi up starts stays up"
            yield ONLY_TEMPLATES.error(at, message, "or make it a template, with start: manual", {at: None})
    yield from _names(plan)
    yield from cycle(NEEDS, "needs", "these", {key: each.services for key, each in plan.workloads.items()})


def loopback_only(path: KeyPath, spec: Program) -> Iterator[Finding]:
    """Warns of a command that listens only on localhost. Its pod would never become ready."""
    command = " ".join([*([spec.command] if isinstance(spec.command, str) else spec.command or []), *spec.args])
    settings = " ".join([command, *spec.setup, *spec.env])
    fixes = [f"write --{found[1]} 0.0.0.0" for found in _LOOPBACK_FLAG.finditer(command)]
    fixes += [
        f"add {words[0]}"
        for pattern, words in _LOCAL_BY_DEFAULT.items()
        if re.search(pattern, command) and not any(word.partition("=")[0] in settings for word in words)
    ]
    if fixes:
        message = "this listens only on localhost, so the service would never become ready"
        yield LOOPBACK.warning((*path, "command"), message, fixes[0])


def _names(plan: Draft) -> Iterator[Finding]:
    taken: dict[tuple[str, str], str] = {}
    for workload in plan.workloads.values():
        if not isinstance(spec := workload.spec, Service):
            continue
        if spec.expose == "none":
            for at in ((*workload.path, key) for key in ("domain", "certificate") if getattr(spec, key)):
                yield EXPOSED.warning(at, "this is only for a load balancer", "or set expose", {at: None})
        elif spec.domain:
            at = (*workload.path, "domain")
            if (other := taken.setdefault((spec.expose, spec.domain), workload.key)) != workload.key:
                yield DOMAIN.error(at, f"{other} has this domain too, and each has its own address", "choose another")
            from_lets_encrypt = spec.expose == "public" and not spec.certificate and not plan.cluster.spec.issuer
            if from_lets_encrypt and (ending := spec.domain.rpartition(".")[2]) in _PRIVATE_ENDINGS:
                fix = "use a public name, or set expose: internal, certificate or cluster.issuer"
                yield DOMAIN.error(at, f"Let's Encrypt certifies no name that ends in .{ending}", fix)


def _needs(plan: Draft, workload: WorkloadPlan) -> Iterator[Finding]:
    spec, at = workload.spec, (*workload.path, "needs")
    if spec.needs and (spec.takes_guests or spec.kind == "mlflow"):
        yield NEEDS.error(at, f"a {spec.kind} cannot wait for a service", "and put it on the jobs", {at: None})
        return
    for name in (name for name in spec.needs if name in plan.spec.workloads and name not in workload.services):
        rest = {at: [each for each in spec.needs if each != name] or None}
        if name not in plan.workloads:
            yield NEEDS.error(at, f"{name} is switched off, so it would never be ready", f"or enable {name}", rest)
        elif isinstance(other := plan.workloads[name].spec, Submittable) and other.is_manual:
            message = f"{name} is only a template, and each of its runs has an address of its own"
            yield NEEDS.error(at, message, "and pass the address that gpuyard submit prints with --env", rest)
        elif plan.workloads[name].ends and workload.ends:
            yield NEEDS.error(at, f"{name} is a job, and needs takes services", f"and put {name} in after", rest)
        else:
            yield NEEDS.error(at, f"{name} is a {plan.workloads[name].spec.kind}, and needs takes services", edit=rest)
