"""A workload of any kind: its account, and the objects that its kind builds."""

import secrets
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import pulumi

from gpuyard.agent.api import JOB_KINDS
from gpuyard.base.errors import GpuyardError
from gpuyard.kinds import KINDS, images_of, objects_of
from gpuyard.stack.manifests import Manifest, manifest
from gpuyard.stack.manifests.objects import Objects, Part
from gpuyard.stack.model.names import RUN_LABEL, STACK_EFFECTS_ANNOTATION
from gpuyard.stack.model.plan import CodeStore, Plan, WorkloadPlan
from gpuyard.stack.resolve.code_store import resolve_code_store
from pulumi_gpuyard.base.component import After, Component
from pulumi_gpuyard.base.deployed import NOTE_OUTPUT, Outcome, with_claims
from pulumi_gpuyard.kube.aliases import Lineage
from pulumi_gpuyard.kube.authority import authority
from pulumi_gpuyard.kube.binding import Claims, claims_in_use
from pulumi_gpuyard.kube.destroy_guard import guard_destroy
from pulumi_gpuyard.kube.ended_work import EndedWork
from pulumi_gpuyard.kube.job_runs import make_run
from pulumi_gpuyard.kube.restarts import Restart
from pulumi_gpuyard.kube.rolling import MADE_FOR, is_readable, rolled
from pulumi_gpuyard.kube.secrets import secret
from pulumi_gpuyard.kube.target import KubeObject, KubeTarget
from pulumi_gpuyard.kube.volumes import Claim
from pulumi_gpuyard.migrations.plain_http import announce_https

if TYPE_CHECKING:
    from pulumi_gpuyard.gcp.identity import GoogleIdentity
    from pulumi_gpuyard.kube.code import CodeArchives


class Workload(Component):
    """A workload of any kind. Its Pulumi type is that of the plan's kind, and a subclass below accepts only that kind.

    `identity` is its Google account. `needs` is what must exist before it starts: pools, claims, an operator.
    """

    token = ""

    def __init__(
        self,
        name: str,
        plan: WorkloadPlan,
        *,
        target: KubeTarget,
        identity: "GoogleIdentity | None" = None,
        needs: Sequence[After] = (),
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        if self.token not in ("", plan.kind.token):
            expected = self.token.rpartition(":")[2]
            raise GpuyardError(f"{plan.key} is a {plan.spec.kind}, not a {expected}. Use Workload for any kind.")
        if plan.grants and not identity:
            pulumi.log.warn(f"{plan.key} mounts a bucket and got no `identity`, so nothing here grants it access.")
        lineage = Lineage(name, plan.kind.token, (kind.token for kind in KINDS.values()), opts)
        super().__init__(name, lineage.options(), plan.kind.token)
        self.plan, self.name = plan, plan.name
        _, outputs = add_workload(
            self, name, target.stack_plan, plan, target=target, identity=identity, needs=needs, lineage=lineage
        )
        self.register_outputs(outputs)


def add_workload(
    parent: Component,
    name: str,
    stack: Plan,
    plan: WorkloadPlan,
    *,
    target: KubeTarget,
    identity: "GoogleIdentity | None",
    needs: Sequence[After],
    late: pulumi.Output[Plan] | None = None,
    lineage: Lineage | None = None,
) -> tuple[list[KubeObject], dict[str, Any]]:
    """Registers a workload's account and objects, each after the ones before it.

    Returns the objects, and the outputs that `parent` must register. `late` is the plan again once its Outputs are
    known. It gives the objects' specs and hashes.
    """

    def add(role: str, body: Manifest, **options: Any) -> KubeObject:
        return target.add(parent, f"{name}.{role}" if role else name, body, **options)

    objects = objects_of(stack.cluster, plan)
    # Nothing of a run is replaced until the next one's code and images are in place.
    images = images_of(stack.cluster, plan) if plan.alternatives else objects.images
    supplies = [*target.images.ready(images), *_stored_code(stack, plan, target, identity, needs)]
    metadata = {"annotations": {"iam.gke.io/gcp-service-account": identity.email}} if identity else {}
    # A job's submitted runs go with its account, so that must be deleted before the claims and queues that they hold.
    on_disk = plan.ends and any(mount.volume.traits.in_cluster for pod in plan.pods for mount in pod.mounts)
    account = manifest("v1", "ServiceAccount", plan.account, metadata)
    if plan.ends:
        guard_destroy()
    if plan.spec.is_manual:
        return [add("", account, after=[*needs, identity, *supplies], outlives_cluster=on_disk)], {}
    held = [
        each
        for each in needs
        if plan.ends and (isinstance(each, Claim) or (plan.may_queue and isinstance(each, KubeObject)))
    ]
    earlier = [*needs, identity, *supplies, add("", account, after=held, outlives_cluster=on_disk)]
    for each in objects.secrets:
        earlier.append(add(each.role, secret(each.name, {each.key: secrets.token_hex(24)}), ignore_changes=["data"]))
    announce_https(target.root.name, stack.cluster.names.prefix, plan)
    if objects.needs_authority:
        earlier.append(authority(target))
    known = late.apply(lambda known: objects_of(known.cluster, known.workloads[plan.key])) if late else None
    claims, prefix = claims_in_use(target, plan), stack.cluster.names.prefix
    EndedWork.of_program().declare(prefix, plan.key)
    restart = Restart(target.root.name, prefix, plan)

    def decide(values: Sequence[Any]) -> Outcome:
        whole, built = (values[0], values[1]) if late else (stack, objects)
        return restart.decide(whole, built, {name: each for name, each in zip(claims, values[2:], strict=True) if each})

    outcome = pulumi.Output.all(late, known, *(each.replacement for each in claims.values())).apply(decide)
    made: list[KubeObject] = []
    for index, part in enumerate(objects.parts):
        body = _with_late_values(objects, known, index, claims) if known else _with_claims(part.body, claims)
        body = body if part.is_front else restart.applied(body, outcome, part.is_code)
        # Most objects are never updated, only replaced when a hash changes. So neither an upgrade of gpuyard
        # nor what Kueue or an autoscaler wrote into it can disturb a running job.
        fixed = [key for key in part.body if key not in ("apiVersion", "kind", "metadata")]
        replaced_for = part.replaced_for if part.in_place else (RUN_LABEL, STACK_EFFECTS_ANNOTATION)
        may_change = part.in_place
        if _rolls(plan, part) and is_readable(old := restart.deployed_as(part.body)):
            body, replaced_for = rolled(body, old, outcome), (MADE_FOR,)
            # `up --refresh` sees what the guard has written, and would otherwise start a stopped service again.
            may_change = late is not None or not restart.is_unedited(plan)
        made.append(
            add(
                part.role,
                body,
                after=supplies if part.body["kind"] == "ConfigMap" else [*earlier, *made],
                outlives_cluster=part.outlives_cluster,
                # Only whole keys: for a path below one, Pulumi would also give the replacement the old value.
                ignore_changes=None if may_change else fixed,
                replace_on_changes=[f'metadata.annotations["{key}"]' for key in replaced_for],
                aliases=lineage.of_part(part, objects.parts) if lineage else None,
            )
        )

    def complete(decided: Outcome) -> None:
        for old in restart.code_maps_in_use(objects, decided):
            body = {key: old.inputs[key] for key in ("apiVersion", "kind", "metadata")}
            target.add(parent, old.name, body, ignore_changes=["binaryData"])
        for archive in restart.archives_in_use(plan, decided):
            if store := resolve_code_store(stack):
                _archives(store, target).hold(stack, plan, store, archive, identity, needs)

    outcome.apply(complete)
    for part, job in zip(objects.parts, made, strict=True):
        if not part.role and (kind := part.body["kind"]) in JOB_KINDS:
            make_run(target, late or stack, plan.key, kind, job, outcome.apply(lambda each: each.note.ending))
    # The note holds only hashes and derived names, and the next update must be able to read it.
    return made, {NOTE_OUTPUT: pulumi.Output.unsecret(outcome.apply(lambda each: each.note.to_text(prefix, plan.key)))}


def _rolls(plan: WorkloadPlan, part: Part) -> bool:
    return plan.spec.kind == "service" and (part.body["kind"], part.role) == ("Deployment", "")


def _with_claims(value: Any, claims: Claims) -> Any:
    return with_claims(value, {planned: each.name for planned, each in claims.items()})


def _with_late_values(early: Objects, known: pulumi.Output[Objects], index: int, claims: Claims) -> Manifest:
    def spec_of(objects: Objects) -> pulumi.Output[Any]:
        # A bucket's name may be among the late values, and the claim's name follows it.
        names = ([mount.claim for pod in each.workload.pods for mount in pod.mounts] for each in (objects, early))
        renamed = {late: claims[name] for late, name in zip(*names, strict=True) if name in claims}
        return pulumi.Output.from_input(_with_claims(objects.parts[index].body["spec"], renamed))

    body = early.parts[index].body
    return body | ({"spec": known.apply(spec_of)} if "spec" in body else {})


def _stored_code(
    stack: Plan, plan: WorkloadPlan, target: KubeTarget, identity: "GoogleIdentity | None", needs: Sequence[After]
) -> list[After]:
    """Returns what a workload with large code waits for in order to find it."""
    if not (store := plan.code_store) or plan.spec.is_manual:
        return []
    return _archives(store, target).ready(stack, plan, identity, needs)


def _archives(store: CodeStore, target: KubeTarget) -> "CodeArchives":
    from pulumi_gpuyard.kube.code import CodeArchives  # loads the Kubernetes client, which small code does without

    return target.once("code", lambda: CodeArchives(target.name, store, target=target, opts=target.child()))


class Job(Workload):
    """A workload of `kind: job`."""

    token = KINDS["job"].token


class TorchJob(Workload):
    """A workload of `kind: torch-job`."""

    token = KINDS["torch-job"].token


class RayJob(Workload):
    """A workload of `kind: ray-job`."""

    token = KINDS["ray-job"].token


class RayCluster(Workload):
    """A workload of `kind: ray-cluster`."""

    token = KINDS["ray-cluster"].token


class Workspace(Workload):
    """A workload of `kind: workspace`."""

    token = KINDS["workspace"].token


class Service(Workload):
    """A workload of `kind: service`."""

    token = KINDS["service"].token


class Mlflow(Workload):
    """A workload of `kind: mlflow`."""

    token = KINDS["mlflow"].token
