"""Code that is too large for a ConfigMap: stored once under its hash, before the first workload that needs it."""

import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import pulumi

from gpuyard.access.transfer import archives
from gpuyard.access.transfer.archives import Archive
from gpuyard.access.transfer.logins import Logins
from gpuyard.base.units import amount
from gpuyard.plan import Plan
from gpuyard.stack.model.names import RUN_LABEL, digest
from gpuyard.stack.model.plan import CodeStore, WorkloadPlan
from gpuyard.stack.model.retention import CODE_ARCHIVES
from gpuyard.stack.source.code import Code
from pulumi_gpuyard.base.component import After, Component, in_background
from pulumi_gpuyard.base.lookups import may_send, program_sign_in
from pulumi_gpuyard.kube.code_record import CodeRecord
from pulumi_gpuyard.kube.secrets import Secrets
from pulumi_gpuyard.kube.target import KubeTarget
from pulumi_gpuyard.kube.volumes import Claim

if TYPE_CHECKING:
    from pulumi_gpuyard.gcp.code_bucket import CodeBucket
    from pulumi_gpuyard.gcp.identity import GoogleIdentity


class CodeArchives(Component):
    token = CODE_ARCHIVES

    def __init__(
        self, name: str, store: CodeStore, *, target: KubeTarget, opts: pulumi.ResourceOptions | None = None
    ) -> None:
        super().__init__(name, opts)
        self._name, self._target = name, target
        self._records: dict[str, CodeRecord] = {}
        self._stored: set[str] = set()
        self._one_at_a_time = threading.Lock()
        self._bucket: CodeBucket | None = None
        if bucket := store.bucket:
            from pulumi_gpuyard.gcp import code_bucket  # loads Google's SDK

            self._bucket = code_bucket.CodeBucket(self, bucket, target.plan)
        self.register_outputs({})

    def ready(
        self, plan: Plan, workload: WorkloadPlan, identity: "GoogleIdentity | None", needs: Sequence[After]
    ) -> list[After]:
        """Returns what a workload waits for in order to find its code.

        Of `needs`, the archive uses claims and secrets.
        """
        code, store = workload.code, workload.code_store
        assert code and store
        archive, images = Archive.of(plan, store, code, program_sign_in()), self._target.images
        record = self._record(archive, code, store, needs)
        grant = self._bucket.readable_by(workload.key, identity) if self._bucket and identity else None
        if not may_send(needs_containers=not store.bucket):
            return [record, grant]
        # The record comes first, so that an update that is killed leaves no archive that the state does not know.
        logins: pulumi.Input[Logins] = images.logins(store.registry) if store.registry else {}
        first = pulumi.Output.all(logins, record.id, *images.ready([self._target.plan.spec.helper_image]))
        return [in_background(first, lambda values: self._store(workload, archive, code, values[0]), record), grant]

    def hold(
        self,
        plan: Plan,
        workload: WorkloadPlan,
        store: CodeStore,
        code_hash: str,
        identity: "GoogleIdentity | None",
        needs: Sequence[After],
    ) -> None:
        """Keeps the archive of other code than today's, which a workload's objects still use."""
        assert workload.code
        code = replace(workload.code, digest=code_hash)
        self._record(Archive.of(plan, store, code, program_sign_in()), code, store, needs)
        if self._bucket and identity and not workload.code_store:
            self._bucket.readable_by(workload.key, identity)

    def _record(self, archive: Archive, code: Code, store: CodeStore, needs: Sequence[After]) -> CodeRecord:
        """Registers the record of an archive, once.

        It is named after the code and its place, so that a change of either replaces it.
        """
        if code.digest in self._records:
            return self._records[code.digest]
        name = f"{self._name}.{code.digest[:12]}-{digest(store.identity)}"
        if self._bucket:
            opts = self.child(self._bucket.resource, deleted_with=self._bucket.resource)
        else:
            namespace = self._target.namespace(self._target.plan.namespace)
            opts = self.child(namespace, *(each for each in needs if isinstance(each, Claim | Secrets)))
        return self._records.setdefault(code.digest, CodeRecord(name, archive.to_json(), opts))

    def _store(self, workload: WorkloadPlan, archive: Archive, code: Code, logins: Logins) -> None:
        cluster = self._target.plan
        # A run that has live pods has its code, and looking on the volume would take a pod at every update.
        run = f"{RUN_LABEL}={workload.run}"
        pods = archive.cluster().list("pods", cluster.namespace, labelSelector=run) if archive.helper_job else []
        if any("deletionTimestamp" not in pod["metadata"] for pod in pods):
            return
        with self._one_at_a_time:
            base = cluster.pulled(cluster.spec.helper_image)
            if code.digest not in self._stored and archives.put(archive, code, base, logins):
                size = amount(code.total)
                pulumi.log.info(f"Stored {size} of code as {archive.address}")
            self._stored.add(code.digest)
