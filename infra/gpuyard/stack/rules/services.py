"""A service must be reachable, and `needs` must name one."""

import re
from collections.abc import Iterator

from gpuyard.base.findings import Finding, Rule
from gpuyard.base.keys import KeyPath
from gpuyard.stack.model.plan import Draft, WorkloadPlan
from gpuyard.stack.rules.references import cycle
from gpuyard.stack.spec.workloads import Program, Service

NEEDS = Rule(
    "needs", "`needs` can list only enabled services, and they must not wait for each other in a cycle.", fatal=True
)
EXPOSED = Rule(
    "exposed", "`expose` is only for a workload that `pulumi up` starts, and its `passwordSecret` needs `expose`."
)
LOOPBACK = Rule("localhost-only", "A service must listen on every address, or nothing outside its pod can reach it.")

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
        elif (
            isinstance(spec, Service)
            and spec.password_secret
            and spec.expose == "none"
            and not _has_page_login(workload)
        ):
            at = (*workload.path, "passwordSecret")
            yield EXPOSED.warning(at, "only a load balancer asks for this password", "or set expose", {at: None})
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


def _has_page_login(workload: WorkloadPlan) -> bool:
    return workload.spec.kind not in ("service", "mlflow") and not workload.kind.operator


def _needs(plan: Draft, workload: WorkloadPlan) -> Iterator[Finding]:
    spec, at = workload.spec, (*workload.path, "needs")
    if spec.needs and (spec.takes_guests or spec.kind == "mlflow"):
        yield NEEDS.error(at, f"a {spec.kind} cannot wait for a service", "and put it on the jobs", {at: None})
        return
    for name in (name for name in spec.needs if name in plan.spec.workloads and name not in workload.services):
        rest = {at: [other for other in spec.needs if other != name] or None}
        if name not in plan.workloads:
            yield NEEDS.error(at, f"{name} is switched off, so it would never be ready", f"or enable {name}", rest)
        elif plan.workloads[name].ends and workload.ends:
            yield NEEDS.error(at, f"{name} is a job, and needs takes services", f"and put {name} in after", rest)
        else:
            yield NEEDS.error(at, f"{name} is a {plan.workloads[name].spec.kind}, and needs takes services", edit=rest)
