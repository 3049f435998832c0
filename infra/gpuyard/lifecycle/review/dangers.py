"""What a reviewer must not miss in a list of steps, in plain words."""

from collections.abc import Iterator

from gpuyard.base.keys import dotted
from gpuyard.kinds.controllers import BY_TOKEN
from gpuyard.lifecycle.review.steps import rollout_in
from gpuyard.lifecycle.running_work import LOSS, is_workspace
from gpuyard.plan.guards.guards import storage_notices
from gpuyard.plan.guards.moves import moves
from gpuyard.plan.guards.storage_edits import deleted_by
from gpuyard.platforms.live import live_platform, live_platform_in
from gpuyard.stack.model.assets import Asset
from gpuyard.stack.model.names import ROLE_LABEL, TEAM_LABEL, WORKLOAD_LABEL
from gpuyard.stack.model.plan import Draft
from gpuyard.stack.model.retention import stored_data
from gpuyard.stack.model.state import StackState, Step

_UNSEEN_MOVES = ("cluster.context", "cluster.existing", "cluster.nodeAccount")
_CHART = "gpuyard:index:Chart"


def dangers(steps: list[Step], plan: Draft | None = None) -> list[str]:
    """Describes the dangerous steps, the gravest first. Names are in backticks, and are all of a validated form."""
    of_nodes = live_platform_in(*(step.old for step in steps)).dangers(steps)
    return [*_data(steps, plan), *of_nodes, *_charts(steps), *_teams(steps), *_workloads(steps, plan)]


def displaced_workspaces(before: Draft | None, steps: list[Step]) -> list[str]:
    """Describes the workspaces that lose their node, though they do not change themselves."""
    named = {step.old.labels.get(WORKLOAD_LABEL) for step in steps if is_workspace(step.old) and step.op != "update"}
    return [
        f"Takes the node of the workspace `{workload.key}`. {LOSS}"
        for workload, pod in (before.pods() if before else ())
        if before
        and workload.spec.kind == "workspace"
        and workload.key not in named
        and live_platform(before.cluster).loses_nodes(pod.pool, steps)
    ]


def refusals(plan: Draft, state: StackState) -> list[str]:
    """Describes what `pulumi up` would refuse, with the guards that it uses itself. Their words are in a code span."""
    texts = (each.text for each in storage_notices(plan, state) if each.stops != "nothing")
    found = [f"Refused by `pulumi up`: `{' '.join(text.replace('`', '').split())}`" for text in texts]
    # For a move within GKE, the cluster's own step says this.
    moved = moves(plan, state)
    unseen = any("existing" in (each.before, each.after) or each.key in _UNSEEN_MOVES for each in moved)
    if unseen or (moved and plan.cluster.borrowed):
        found.append("Moves the stack to another cluster. Apply it with `gpuyard down`, then `pulumi up`.")
    return [*found, *live_platform(plan.cluster).key_dangers(plan, state)]


def new_risks(before: Draft | None, after: Draft) -> list[str]:
    """Describes what a new or edited `patch` can do to data or to a destroy, and each new `delete: true`."""
    risks_of = live_platform(after.cluster).patch_risks
    fresh = risks_of(after) - (risks_of(before) if before else set())
    earlier = {(each.spec.kind, each.name) for each in before.deleted_volumes.values()} if before else set()
    deleted = {(each.spec.kind, each.name) for each in after.deleted_volumes.values()} - earlier
    return [
        *(f"Deletes the {kind} `{name.replace('`', '')}` and all its data." for kind, name in sorted(deleted)),
        *sorted(f"With `{dotted(path)}`, {risk}." for path, risk in fresh),
    ]


def _data(steps: list[Step], plan: Draft | None) -> Iterator[str]:
    for step in steps:
        before, after = stored_data(step.old), stored_data(step.new)
        if not before or step.op in ("create", "import"):
            continue
        thing = f"the {before.storage.kind} `{before.storage.name}`"
        asked = plan and deleted_by(plan, Asset(before.storage.kind, before.storage.name))
        if step.op in ("delete", "replace") and (asked or not before.kept):
            yield f"Deletes {thing} and all its data."
        elif step.op in ("delete", "replace"):
            yield f"Stops using {thing}. It stays, with its data, and goes on billing."
        elif before.kept and after and not after.kept:
            yield f"From now on, destroy deletes {thing} and all its data."


def _charts(steps: list[Step]) -> Iterator[str]:
    for step in (each for each in steps if _CHART in each.old.types and each.op in ("replace", "delete")):
        verb = "Uninstalls and installs again" if step.op == "replace" else "Uninstalls"
        yield f"{verb} the chart `{step.name}`. Helm deletes the volumes that it made, with their data."


def _teams(steps: list[Step]) -> Iterator[str]:
    for step in (each for each in steps if each.token == "kubernetes:core/v1:Namespace" and each.op == "delete"):
        if team := step.old.labels.get(TEAM_LABEL):
            yield f"Removes the team `{team}`, with the records and logs of its runs, and its members' own jobs."


def _workloads(steps: list[Step], plan: Draft | None) -> Iterator[str]:
    for step in (each for each in steps if each.token in BY_TOKEN):
        labels, kind, way = step.old.labels, BY_TOKEN[step.token].noun, rollout_in(step, plan)
        if labels.get(ROLE_LABEL, "main") != "main" or not (way or step.op in ("replace", "delete")):
            continue
        thing = f"the {kind} `{labels.get(WORKLOAD_LABEL, step.name)}`"
        if is_workspace(step.old):
            yield f"{'Restarts' if step.op == 'replace' else 'Removes'} {thing.replace(kind, 'workspace', 1)}. {LOSS}"
        elif way and step.op == "update":
            how = "in turn" if way.in_turn else "once new ones are ready"
            yield f"Replaces the pods of {thing} {how}, so it goes on answering; what is not on a volume is lost."
        elif way and way.away and kind == "service":
            yield f"Restarts {thing}; what is not on a volume is lost. It is away meanwhile, since {way.away}."
        elif kind == "job":
            yield f"Ends {thing} if it is running" + (", and starts it again." if step.op == "replace" else ".")
        else:
            yield f"{'Restarts' if step.op == 'replace' else 'Removes'} {thing}; what is not on a volume is lost."
