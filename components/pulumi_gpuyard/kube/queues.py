"""Kueue's objects for the plan's queues."""

from functools import cached_property

import pulumi

from gpuyard.plan import Plan
from gpuyard.stack.manifests import Manifest, queues, team_queues
from gpuyard.stack.spec.workloads import Queued
from pulumi_gpuyard.base.component import After, Component
from pulumi_gpuyard.kube.target import KubeTarget


class Queues(Component):
    """Kueue's objects. Their dependencies give the order of deletion that its finalizers demand."""

    token = "gpuyard:index:Queues"

    def __init__(
        self, name: str, plan: Plan, *, target: KubeTarget, opts: pulumi.ResourceOptions | None = None
    ) -> None:
        super().__init__(name, opts)
        self._name, self._target, self._prefix = name, target, plan.cluster.names.prefix
        self._flavor = target.add(self, name, queues.flavor(self._prefix))
        self._made: dict[str | int, pulumi.Resource] = {}
        self.add(plan)
        self.register_outputs({})

    def add(self, plan: Plan) -> list[pulumi.Resource]:
        """Registers those of a plan's queues and priorities that are not there yet. Returns all of the plan's."""
        whole = self._target.root.stack_plan  # a team's share depends on the other teams
        for key, queue in plan.queues.items():
            if key not in self._made:
                body = team_queues.gpu_queue(whole if queue.team else plan, queue)
                after: list[After] = [
                    self._flavor,
                    self._admission_check if queue.pool.spec.capacity == "queued" else None,
                ]
                quota = self._add(key, body, after)
                self._made[key] = self._add(key, queues.local_queue(self._prefix, queue), [quota])
        others = [each for team in plan.teams for each in self._others(team)]
        written = (each.spec.priority for each in plan.workloads.values() if isinstance(each.spec, Queued))
        priorities = sorted(set(filter(None, written)))
        for value in priorities:
            if value not in self._made:
                self._made[value] = self._add(value, queues.priority(plan.cluster, value), [])
        return [*(self._made[key] for key in plan.queues), *others, *(self._made[value] for value in priorities)]

    def _others(self, team: str) -> list[pulumi.Resource]:
        """Registers a team's queues for work without GPUs, once, and returns them."""
        whole = self._target.root.stack_plan
        bodies = team_queues.other_queues(whole, whole.teams[team])
        for key, (quota, local) in bodies.items():
            if key not in self._made:
                self._made[key] = self._add(key, local, [self._add(key, quota, [self._flavor])])
        return [self._made[key] for key in bodies]

    @cached_property
    def _admission_check(self) -> pulumi.Resource:
        config = self._target.add(self, self._name, queues.provisioning_config(self._prefix))
        return self._target.add(self, self._name, queues.admission_check(self._prefix), [config])

    def _add(self, key: str | int, body: Manifest, after: list[After]) -> pulumi.Resource:
        return self._target.add(self, f"{self._name}.{key}", body, after)
