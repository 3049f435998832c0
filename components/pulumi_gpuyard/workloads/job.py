"""`kind: job`: one pod, to completion."""

from gpuyard.plan.model import ClusterPlan, WorkloadPlan
from gpuyard.spec.workloads import Run
from pulumi_gpuyard.kube.target import Manifest, manifest
from pulumi_gpuyard.workloads import ordering
from pulumi_gpuyard.workloads.base import UNAWAITED, Workload
from pulumi_gpuyard.workloads.command import NEVER_WHOLE, OUT_OF_TIME, literal, preamble, time_limited, user_argv
from pulumi_gpuyard.workloads.pod import pod_template


class Job(Workload):
    def build(self) -> None:
        plan, pod, spec = self.plan, self.plan.pods[0], self.plan.spec
        assert isinstance(spec, Run)
        argv = user_argv(spec, preamble(self.cluster, pod)) if spec.command else []
        # Without a shell there may be no `timeout` either, and the pod's own deadline is the limit.
        shelled = isinstance(spec.command, str) or bool(spec.setup)
        template = pod_template(
            self.cluster,
            plan,
            pod,
            time_limited(argv, spec.time_limit) if shelled else argv,
            main={} if spec.command else {"args": [literal(arg) for arg in spec.args]},
            patch={"spec": run_once(spec, grace=spec.start_timeout if shelled else 0)},
        )
        self.add(batch_job(self.cluster, plan, spec, template), annotations=UNAWAITED)
        ordering.add_gate(self)


def run_once(spec: Run, grace: int) -> Manifest:
    """The deadline counts from when a node takes the pod, so it also ends one that never gets past its image."""
    return {"restartPolicy": "Never", "activeDeadlineSeconds": spec.time_limit and spec.time_limit + grace}


def batch_job(cluster: ClusterPlan, workload: WorkloadPlan, spec: Run, template: Manifest, **more: object) -> Manifest:
    """It has no TTL: a Job that removed itself would be created, and run, again after a refresh."""
    final = {"containerName": "main", "operator": "In", "values": [OUT_OF_TIME, NEVER_WHOLE]}
    rules = [
        {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]},
        {"action": "FailJob", "onExitCodes": final},
    ]
    metadata, held = ordering.held(cluster, workload, spec)
    body = {"backoffLimit": spec.retries, "podFailurePolicy": {"rules": rules}, "template": template, **held, **more}
    return manifest("batch/v1", "Job", workload.name, metadata, spec=body)
