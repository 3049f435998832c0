"""`kind: torch-job`: an Indexed Job whose pods find each other through a headless Service."""

import shlex

from gpuyard.group.ranks import MASTER_PORT, rank_variables
from gpuyard.spec.workloads import Run
from pulumi_gpuyard.kube.target import manifest
from pulumi_gpuyard.workloads import ordering
from pulumi_gpuyard.workloads.base import UNAWAITED, Workload
from pulumi_gpuyard.workloads.command import preamble, python, shell, time_limited, user_argv
from pulumi_gpuyard.workloads.job import batch_job, run_once
from pulumi_gpuyard.workloads.pod import pod_labels, pod_template

_INDEX = {"fieldRef": {"fieldPath": "metadata.annotations['batch.kubernetes.io/job-completion-index']"}}


class TorchJob(Workload):
    def build(self) -> None:
        plan, pod, spec = self.plan, self.plan.pods[0], self.plan.spec
        assert isinstance(spec, Run)
        master = f"{plan.name}-0.{plan.name}.{self.cluster.namespace}.svc"
        argv = user_argv(spec, preamble(self.cluster, pod))
        if pod.replicas > 1:
            limits = (pod.replicas, spec.retries, spec.start_timeout, spec.time_limit or 0)
            keeper = python("group.py", master, *map(str, limits), interpreter='"$python"')
            argv = [*shell(_find_python(spec.setup), f'{keeper} "$@"'), "bash", *argv]
        else:
            argv = time_limited(argv, spec.time_limit)
        env = {**rank_variables(pod.replicas, _INDEX, master, pod.gpus), "GPUYARD_RANK": _INDEX}
        patch = {"spec": {**run_once(spec, grace=spec.start_timeout), "subdomain": plan.name}}
        template = pod_template(self.cluster, plan, pod, argv, env=env, patch=patch)
        service = {
            "clusterIP": "None",
            "publishNotReadyAddresses": True,
            "selector": pod_labels(self.cluster, plan, pod.role),
            "ports": [{"name": "rendezvous", "port": MASTER_PORT}],
        }
        self.add(manifest("v1", "Service", plan.name, spec=service), annotations=UNAWAITED)
        size = {"completionMode": "Indexed", "completions": pod.replicas, "parallelism": pod.replicas}
        self.add(batch_job(self.cluster, plan, spec, template, **size), annotations=UNAWAITED)
        ordering.add_gate(self)


def _find_python(setup: list[str]) -> str:
    """An image may get its Python only from `setup`, which then runs once more, to find it."""
    find = "command -v python3 || command -v python"
    later = shlex.join(shell("exec 3>&1 >&2", *setup, f"({find}) >&3"))
    return f"python=$({find} || {later}) || {{ echo 'gpuyard: a torch-job needs Python on PATH' >&2; exit 127; }}"
