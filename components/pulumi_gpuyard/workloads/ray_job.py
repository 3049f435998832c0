"""`kind: ray-job`: a RayJob, on a cluster that goes when it ends or on a standing one."""

import json
import shlex

from gpuyard.spec import workloads
from pulumi_gpuyard.kube.target import Manifest, manifest
from pulumi_gpuyard.workloads import ordering, ray
from pulumi_gpuyard.workloads.base import Workload
from pulumi_gpuyard.workloads.command import python, shell, time_limited, user_argv
from pulumi_gpuyard.workloads.pod import pod_template


class RayJob(Workload):
    has_page = True

    def build(self) -> None:
        plan, spec = self.plan, self.plan.spec
        assert isinstance(spec, workloads.RayJob)
        # On its own cluster, `setup` ran in the shell that started Ray, and the driver inherits from that.
        before = []
        if plan.ray_cluster:
            moves = plan.working_dir and not plan.code
            before = [*([shlex.join(["cd", plan.working_dir or ""])] if moves else []), *spec.setup]
        entrypoint = f"exec {shlex.join(time_limited(user_argv(spec, before), spec.time_limit))}"
        body = {"entrypoint": entrypoint, "submitterPodTemplate": self._submitter(spec, entrypoint)}
        if plan.ray_cluster:
            if plan.after:  # KubeRay cannot suspend such a job, so its submitter waits instead
                ordering.allow_waiting(self, plan.account, may_start=False)
            body["clusterSelector"] = {"ray.io/cluster": self.cluster.object_name(plan.ray_cluster)}
            self.add(manifest("ray.io/v1", "RayJob", plan.name, spec=body))
            return
        metadata, held = ordering.held(self.cluster, plan, spec)
        own_cluster = {
            "rayClusterSpec": ray.cluster_spec(self),
            # The RayJob itself stays, so that a refresh does not run it again.
            "shutdownAfterJobFinishes": True,
            "backoffLimit": spec.retries,
            "preRunningDeadlineSeconds": spec.start_timeout if plan.kuberay >= (1, 6) else None,
            "activeDeadlineSeconds": spec.time_limit and spec.time_limit + spec.start_timeout,
        }
        self.add(manifest("ray.io/v1", "RayJob", plan.name, metadata, spec={**body, **own_cluster, **held}))
        ordering.add_gate(self)

    def _submitter(self, spec: workloads.RayJob, entrypoint: str) -> Manifest:
        plan = self.plan
        pod = next(pod for pod in plan.pods if pod.role == "submitter")
        runtime: Manifest = {}
        if plan.ray_cluster:
            runtime = {"working_dir": plan.working_dir if plan.code else None, "pip": spec.pip}
        request = {
            "entrypoint": entrypoint,
            "entrypoint_num_gpus": spec.entrypoint_gpus or None,
            "runtime_env": {key: value for key, value in runtime.items() if value},
            "forward": sorted([*pod.env, *pod.spec.secret_env]) if plan.ray_cluster else [],
        }
        waiters = ordering.waiters(self.cluster, plan) if plan.ray_cluster else []
        argv = shell(*pod.spec.setup, python("submit.py", json.dumps(request)))
        patch = {"spec": {"restartPolicy": "Never", "initContainers": waiters}}
        return pod_template(self.cluster, plan, pod, argv, env=ray.auth_off(self), patch=patch)
