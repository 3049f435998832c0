"""Kueue's objects for the plan's queues."""

import pulumi

from gpuyard.manifests import queues
from gpuyard.plan import Plan
from gpuyard.spec.workloads import Run
from pulumi_gpuyard.component import Component
from pulumi_gpuyard.kube.target import KubeTarget


class Queues(Component):
    """Dependencies give the order of deletion that Kueue's finalizers demand: local queue, cluster queue, the rest."""

    def __init__(
        self, name: str, plan: Plan, *, target: KubeTarget, opts: pulumi.ResourceOptions | None = None
    ) -> None:
        super().__init__(name, opts)
        prefix = plan.cluster.names.prefix
        shared = [target.add(self, name, queues.flavor(prefix))]
        if any(queue.pool.spec.capacity == "queued" for queue in plan.queues.values()):
            config = target.add(self, name, queues.provisioning_config(prefix))
            shared.append(target.add(self, name, queues.admission_check(prefix), [config]))
        for key, queue in plan.queues.items():
            members = [workload for workload in plan.workloads.values() if workload.queue is queue]
            quota = target.add(self, f"{name}.{key}", queues.cluster_queue(prefix, queue, members), shared)
            target.add(self, f"{name}.{key}", queues.local_queue(prefix, queue), [quota])
        priorities = {each.spec.priority for each in plan.workloads.values() if isinstance(each.spec, Run)}
        for value in sorted(filter(None, priorities)):
            target.add(self, f"{name}.{value}", queues.priority(plan.cluster, value))
        self.register_outputs({})
