"""Decides what an update does to one deployed workload: leave it alone, roll it over, or replace its objects.

Pulumi replaces an object when one of its two hashes changes. So a workload that is to be left alone keeps the hashes
that it has, whatever today's plan says.
"""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pulumi

from gpuyard.agent.api import JOB_KINDS, SERVER_KINDS, annotations_of, ending_of, true_condition
from gpuyard.agent.submission import latest_of_jobs
from gpuyard.base.errors import GpuyardError
from gpuyard.stack.manifests import Manifest
from gpuyard.stack.manifests.code import named_code_map
from gpuyard.stack.manifests.objects import Objects
from gpuyard.stack.manifests.queues import QUEUE_LABEL
from gpuyard.stack.model.names import (
    CODE_ANNOTATION,
    FRONT_ROLE,
    GUARD_ROLE,
    ROLE_LABEL,
    RUN_LABEL,
    STACK_EFFECTS_ANNOTATION,
    STACK_LABEL,
    WORKLOAD_LABEL,
    digest,
)
from gpuyard.stack.model.plan import Plan, WorkloadPlan
from gpuyard.stack.model.restarts import Activity, restarts
from gpuyard.stack.model.state import Resource, Step
from gpuyard.stack.resolve.code_store import resolve_code_store
from gpuyard.stack.resolve.rollout import Rollout, rollout
from pulumi_gpuyard.base.component import as_message
from pulumi_gpuyard.base.deployed import Deployed, Note, Outcome, claims_in, with_claims, with_replacements
from pulumi_gpuyard.base.lookups import lookups, once
from pulumi_gpuyard.kube.ended_work import EndedWork
from pulumi_gpuyard.kube.rolling import is_readable
from pulumi_gpuyard.migrations.fingerprints import EarlierPlans

if TYPE_CHECKING:
    from gpuyard.clients.kube import Kube

_CANNOT_PULL = ("ErrImagePull", "ImagePullBackOff")
_BESIDE = ("after", FRONT_ROLE, GUARD_ROLE)
"""The roles of pods that run whether or not their workload does."""


class Restart:
    """One workload's part in an update. `cluster` is the name of its cluster's provider."""

    def __init__(self, cluster: str, prefix: str, workload: WorkloadPlan) -> None:
        self._prefix = prefix
        state, self._selector = lookups().state, f"{STACK_LABEL}={prefix},{WORKLOAD_LABEL}={workload.key}"
        providers = state.of_type("pulumi:providers:kubernetes")
        self._provider = next((each for each in providers if each.is_ours and each.name == cluster), None)
        self._note = Note.find(state, prefix, workload.key) if self._provider else None
        self._deployed = Deployed.find(state, prefix, workload.key, self._note) if self._provider else None
        self._taken_back: Manifest | None = None
        """A job that the keeper made again after a refresh had dropped it from the state."""

    def decide(self, stack: Plan, objects: Objects, replacements: dict[str, str]) -> Outcome:
        """`replacements` has the claims that the pods mount in place of the planned ones."""
        workload, deployed, old = objects.workload, self._deployed, self._note
        stack_effects = with_replacements(objects.stack_effects(), list(replacements.values()))
        new = Note(workload.run, stack_effects, workload.fingerprint)
        is_noted = old and deployed and (old.run, old.stack_effects) == (deployed.run, deployed.stack_effects)
        is_same = workload.ends and old and old.fingerprint.own == new.fingerprint.own
        # An update that was killed may have left a job that had ended deleted, or made again without its ending.
        if old and is_same and old.ending and not (is_noted and (job := self._live) and ending_of(job)):
            return Outcome(replace(new, ending=old.ending))
        if is_same and (stopped := self._stopped(workload.key, objects.cluster.namespace)):
            # With another hash it is made again, whether or not a refresh has dropped it from the state.
            return Outcome(replace(new, stack_effects=digest(stack_effects, stopped, length=16), ending=stopped))
        if old and not deployed and (job := self._claim_name(objects)):
            if is_same and annotations_of(job).get(STACK_EFFECTS_ANNOTATION) == old.stack_effects:
                self._taken_back = job
                return Outcome(replace(old, ending=None), kept=True)
            self._kube.delete(f"{job['kind'].lower()}s", job, propagationPolicy="Background")
        if not deployed or (deployed.run, deployed.stack_effects) == (new.run, new.stack_effects):
            return Outcome(replace(new, earlier_code=old.earlier_code if old and deployed else ()), kept=bool(deployed))
        if not is_noted:
            old = once(("earlier plans", id(stack)), lambda: EarlierPlans(stack)).note_for(workload.key, deployed)
        claims = {replacements.get(each, each) for each in claims_in([part.body for part in objects.parts])}
        if old and old.archive and (store := resolve_code_store(stack)) and store.volume:
            claims.add(store.volume.claim)
        elsewhere = bool(deployed.claims - claims) or deployed.main.id != f"{objects.cluster.namespace}/{workload.name}"
        if not old or old.fingerprint.own != new.fingerprint.own:
            return self._replacing(stack, objects, replacements, new)
        was = replace(old.fingerprint, place="") if elsewhere else old.fingerprint
        if was == new.fingerprint:
            return Outcome(replace(old, ending=None), kept=True)
        activity = self._activity(workload, must_know=was.place != new.fingerprint.place)
        if not activity or restarts(was, new.fingerprint, activity, workload.ends):
            return self._replacing(stack, objects, replacements, new)
        if elsewhere and self._live:  # it has ended. Its pods would keep their claims, or go with their namespace
            return Outcome(replace(new, ending=self._live["status"]))
        if not activity.ended:
            pulumi.log.info(f"{workload.key} is left as it is. It gets the stack's other edits when it next restarts.")
        return Outcome(replace(old, ending=None), kept=True)

    def applied(self, body: Manifest, outcome: pulumi.Output[Outcome], is_code: bool) -> Manifest:
        """Returns one of the workload's objects as the outcome wants it."""
        metadata = body["metadata"]
        old = self.deployed_as(body)

        def labels(decided: Outcome) -> Manifest:
            if decided.kept and old:  # Kueue would stop a running job that got its queue's label only now
                return dict(old.labels)
            if self._taken_back and self._is_taken_back(body):
                return dict(self._taken_back["metadata"]["labels"])
            return {
                key: text for key, text in metadata["labels"].items() if key != QUEUE_LABEL or not decided.note.ending
            }

        def held_back(values: Sequence[Any]) -> Manifest:
            if self._taken_back and self._is_taken_back(body):  # it may be on another entry of its pool
                return _as_written(self._taken_back["spec"])
            # KubeRay cannot suspend a job on a standing cluster. It leaves one alone that has another manager.
            hold = {"managedBy": "kueue.x-k8s.io/multikueue"} if "clusterSelector" in values[0] else {"suspend": True}
            return dict(values[0] | hold if values[1].note.ending else values[0])

        hashes: Manifest = {RUN_LABEL: outcome.apply(lambda each: each.note.run)}
        hashes |= {} if is_code else {STACK_EFFECTS_ANNOTATION: outcome.apply(lambda each: each.note.stack_effects)}
        changed = {"annotations": metadata["annotations"] | hashes}
        if not self._deployed and not self._note:
            return body | {"metadata": metadata | changed}
        spec = {"spec": pulumi.Output.all(body["spec"], outcome).apply(held_back)} if body["kind"] in JOB_KINDS else {}
        return body | spec | {"metadata": metadata | changed | {"labels": outcome.apply(labels)}}

    def is_unedited(self, workload: WorkloadPlan) -> bool:
        """Tells, before any outcome is known, that the stack file asks for what is deployed."""
        note, deployed = self._note, self._deployed
        is_noted = note and deployed and (note.run, note.stack_effects) == (deployed.run, deployed.stack_effects)
        return bool(note and is_noted and note.fingerprint == workload.fingerprint)

    def deployed_as(self, body: Manifest) -> Resource | None:
        return self._deployed.like(body["kind"], body["metadata"]["name"]) if self._deployed else None

    def code_maps_in_use(self, objects: Objects, outcome: Outcome) -> list[Resource]:
        """Returns the ConfigMaps with other code than today's that the workload's pods still need."""
        planned = {part.body["metadata"]["name"] for part in objects.parts if part.is_code}
        earlier = {named_code_map(objects.workload.name, each) for each in outcome.note.earlier_code}
        return [
            each
            for each in self._code_maps
            if each.physical_name not in planned and (outcome.kept or each.physical_name in earlier)
        ]

    def archives_in_use(self, workload: WorkloadPlan, outcome: Outcome) -> list[str]:
        """Returns the same for large code, as hashes."""
        small = {each.physical_name for each in self._code_maps}
        earlier = [each for each in outcome.note.earlier_code if named_code_map(workload.name, each) not in small]
        return list(filter(None, [outcome.note.archive, *earlier])) if workload.code else []

    @property
    def _code_maps(self) -> list[Resource]:
        return [each for each in self._deployed.objects if "binaryData" in each.inputs] if self._deployed else []

    def _replacing(self, stack: Plan, objects: Objects, replacements: dict[str, str], new: Note) -> Outcome:
        assert self._deployed
        main, workload = self._deployed.main, objects.workload
        EndedWork.of_program().announce([Step("replace", main, main)])
        self._claim_name(objects)
        if workload.spec.kind != "service" or not (answering := self._answering_pods()):
            return Outcome(new)
        body = next(part.body for part in objects.parts if not part.role and part.body["kind"] in SERVER_KINDS)
        way = rollout(stack, workload, main.inputs if is_readable(main) else {}, with_claims(body, replacements))
        if not way.away and not workload.pods[0].gpus and self._is_paused():
            way = Rollout("its last edit was stopped, and a service without GPUs has no guard to take that back")
        if way.away:
            pulumi.log.warn(f"{workload.key} does not answer until its new version is ready, since {way.away}.")
            return Outcome(new)
        how = "with one copy less, while they are replaced in turn" if way.in_turn else "until its new version is ready"
        pulumi.log.info(f"{workload.key} goes on answering {how}.")
        hashes = {annotations_of(pod).get(CODE_ANNOTATION) for pod in answering} - {
            workload.code and workload.code.digest
        }
        return Outcome(replace(new, earlier_code=sorted(filter(None, hashes))), rollout=way)

    def _claim_name(self, objects: Objects) -> Manifest | None:
        """Tells the keeper that this update makes the job. Returns any that the keeper has made already."""
        if lookups().deploying and objects.workload.ends:
            from gpuyard.runs.from_up import claim_name  # loads the Kubernetes client

            where = self._deployed.main.metadata["namespace"] if self._deployed else objects.cluster.namespace
            with contextlib.suppress(GpuyardError):
                return claim_name(self._kube, where, self._prefix, objects.workload.key)
        return None

    def _is_taken_back(self, body: Manifest) -> bool:
        job = self._taken_back
        return bool(job and (job["kind"], job["metadata"]["name"]) == (body["kind"], body["metadata"]["name"]))

    def _is_paused(self) -> bool:
        with contextlib.suppress(GpuyardError):
            return bool(self._live and self._live["spec"].get("paused"))
        return False

    def _answering_pods(self) -> list[Manifest]:
        """Returns a service's pods if any is ready. Where the cluster cannot be asked, their template stands in."""
        assert self._deployed
        main = self._deployed.main
        try:
            pods = self._kube.list(
                "pods", main.metadata["namespace"], labelSelector=f"{self._selector},{ROLE_LABEL}=main"
            )
        except GpuyardError:
            return [main.inputs.get("spec", {}).get("template", {})]
        staying = [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]
        return staying if any(true_condition(pod, "Ready") for pod in staying) else []

    def _stopped(self, key: str, namespace: str) -> Manifest | None:
        """Returns the status for a job that `stop` has deleted. A preview does not ask, which keeps it quick."""
        if lookups().deploying:
            from gpuyard.runs.from_up import stopped_status  # loads the Kubernetes client

            with contextlib.suppress(GpuyardError):  # a cluster that does not answer takes no new job either
                if not self._deployed or not self._live:
                    where = self._deployed.main.metadata["namespace"] if self._deployed else namespace
                    return stopped_status(latest_of_jobs(self._kube, where, self._prefix).get(key))
        return None

    def _activity(self, workload: WorkloadPlan, must_know: bool) -> Activity | None:
        """Returns what the workload is doing, or None if the cluster no longer has it."""
        try:
            if not (main := self._live):
                return None
            pods = self._kube.list("pods", main["metadata"]["namespace"], labelSelector=self._selector)
        except GpuyardError as error:
            if must_know and workload.ends and lookups().deploying:
                cause = f"Cannot tell whether {workload.key} has finished, and this edit must not run it again."
                with as_message():
                    raise GpuyardError(f"{cause} {error}", "Try again when the cluster answers.") from None
            return Activity()
        own = [pod["status"] for pod in pods if pod["metadata"]["labels"].get(ROLE_LABEL) not in _BESIDE]
        states = (
            each for pod in own for key in ("initContainerStatuses", "containerStatuses") for each in pod.get(key, [])
        )
        return Activity(
            running=any(pod["phase"] == "Running" for pod in own),
            ended=workload.ends and bool(ending_of(main)),
            cannot_pull=any(each["state"].get("waiting", {}).get("reason") in _CANNOT_PULL for each in states),
        )

    @cached_property
    def _live(self) -> Manifest | None:
        assert self._deployed
        main = self._deployed.main
        return self._kube.get(
            f"{main.token.rpartition(':')[2].lower()}s", main.physical_name, main.metadata["namespace"]
        )

    @cached_property
    def _kube(self) -> "Kube":
        from gpuyard.access.connection import kube_of  # loads the Kubernetes client

        provider = self._provider
        assert provider
        return once(("kube", provider.urn), lambda: kube_of(provider))


def _as_written(spec: Manifest) -> Manifest:
    """Returns a live job's spec without the fields that Kubernetes and Kueue own."""
    return {key: value for key, value in spec.items() if key not in ("selector", "suspend")}
