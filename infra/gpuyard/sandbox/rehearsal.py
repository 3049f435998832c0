"""A stack's whole life in a sandbox: preview, up, every pod placed, a second preview, destroy."""

import copy
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from gpuyard.base.errors import GpuyardError
from gpuyard.clients.engine import Engine
from gpuyard.clients.kube import name_of
from gpuyard.platforms.gke import notice
from gpuyard.sandbox.google.store import Record
from gpuyard.sandbox.placement import Placement, place_all, place_templates
from gpuyard.sandbox.session import Sandbox
from gpuyard.sandbox.stockout import Outcome, Stockout
from gpuyard.stack.model.assets import Asset
from gpuyard.stack.model.google_types import DISK, NODE_POOL
from gpuyard.stack.model.names import STACK_LABEL
from gpuyard.stack.model.plan import Plan
from gpuyard.stack.model.retention import stored_data


@dataclass
class Rehearsal:
    stack: str
    resources: dict[str, int] = field(default_factory=dict)
    """How many `up` created, by provider."""
    events: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    """What a real update sends to Google, and the sandbox's provider is too old for."""
    placements: list[Placement] = field(default_factory=list)
    stockout: list[str] = field(default_factory=list)
    """The pools that got no node."""
    outcomes: list[Outcome] = field(default_factory=list)
    """What became of the workloads that would have used them."""
    changes: list[str] | None = None
    """What the second preview found; None if it did not get that far."""
    kept: list[str] | None = None
    """What outlived the destroy, as it should; None if it did not get that far."""
    error: str | None = None
    seconds: float = 0

    @property
    def ok(self) -> bool:
        return self.error is None


def rehearse(
    plan: Plan, sandbox: Sandbox, progress: Callable[[str], None], stockout: Stockout | None = None
) -> Rehearsal:
    stockout, started = stockout or Stockout(plan), time.monotonic()
    report = Rehearsal(plan.config.stack, events=sandbox.events, stockout=stockout.pools, outcomes=stockout.outcomes)
    sandbox.supply.skips_waits = True
    for key in stockout.pools:
        sandbox.supply.limit(plan.pools[key])
    # Pulumi's Automation API keeps its event logs in temporary files, which must go with the sandbox even after a kill.
    usual, tempfile.tempdir = tempfile.tempdir, sandbox.scratch.env["TMPDIR"]
    try:
        _rehearse(plan, sandbox, report, progress, stockout)
    except GpuyardError as error:
        report.error = str(error)
    finally:
        tempfile.tempdir = usual
    report.seconds = round(time.monotonic() - started, 1)
    return report


def _rehearse(
    plan: Plan, sandbox: Sandbox, report: Rehearsal, progress: Callable[[str], None], stockout: Stockout
) -> None:
    engine = Engine(sandbox.copy.root, report.stack, sandbox.copy.env)
    before = _as_given(sandbox)
    progress("pulumi preview")
    engine.preview()
    progress("pulumi up")
    engine.up()
    state = engine.state()
    report.resources = dict(Counter(each.token.partition(":")[0] for each in state.resources if each.is_real))
    report.skipped = sorted(
        f"the Spot notice of the node pool {each.physical_name} (kubeletConfig.{notice.TOTAL})"
        for each in state.of_type(NODE_POOL)
        if notice.settings_in(each.inputs)
    )
    progress("waiting for every pod to be placed")
    place_all(plan, sandbox, report.placements, stockout)
    place_templates(plan, sandbox, report.placements, stockout)
    progress("pulumi preview, again")
    report.changes = [f"{step.op} {step.token} {step.name}" for step in engine.preview()]
    if report.changes:
        raise GpuyardError(f"A second preview would still change: {', '.join(report.changes)}")
    progress("pulumi destroy")
    engine.destroy()
    if left := _leftovers(plan, sandbox, {each.id for each in state.resources if each.id and each.retained}):
        raise GpuyardError(f"Destroy left behind: {', '.join(left)}")
    if changed := [id_ for id_, body in _as_given(sandbox).items() if body != before[id_]]:
        raise GpuyardError(f"The stack changed what is not its own: {', '.join(changed)}")
    stored = filter(None, map(stored_data, state.resources))
    report.kept = [f"{each.storage.kind} {each.storage.name}" for each in stored if each.kept]


def _as_given(sandbox: Sandbox) -> dict[str, object]:
    """Returns how each resource and grant that was there before any stack is now. It is None if that has gone."""
    google = sandbox.google
    grants = {"/".join(each): each in set(google.iam.grants()) or None for each in google.given_grants}
    return grants | {id_: copy.deepcopy(google.records.get(id_)) for id_ in google.given}


def _is_kept_disk(plan: Plan, record: Record) -> bool:
    """Tells whether this is the disk of a claim that is kept, or that was there before the stack."""
    disk = Asset.from_disk(plan.cluster.project, record.body) if record.token == DISK else None
    return bool(disk and any(each.keep and each.claim == disk.name for each in plan.volumes.values()))


def _leftovers(plan: Plan, sandbox: Sandbox, retained: set[str]) -> list[str]:
    google = sandbox.google
    # A peering belongs to its network, and has another id in the state than at Google.
    made = [id_ for id_ in google.records if id_ not in google.given and not _is_kept_disk(plan, google.records[id_])]
    left = [id_ for id_ in made if id_.removeprefix("lustre/").partition("/peerings/")[0] not in retained]
    grants = (each for each in set(google.iam.grants()) - google.given_grants if "/".join(each) not in retained)
    left += [f"the role {role} of {member} on {holder}" for holder, role, member in grants]
    if plan.cluster.owned:
        return left
    ours, deadline = f"{STACK_LABEL}={plan.cluster.names.prefix}", time.monotonic() + 45
    while True:  # pods go in the background
        kinds = ("pods", "jobs", "deployments", "services", "configmaps")
        objects = [
            f"{kind} {name_of(each)}" for kind in kinds for each in sandbox.cluster.kube.list(kind, labelSelector=ours)
        ]
        if not objects or time.monotonic() > deadline:
            return left + objects
        time.sleep(0.5)
