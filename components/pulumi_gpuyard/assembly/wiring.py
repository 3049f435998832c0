"""Connects the parts of one cluster, so that each waits only for what it uses."""

import copy
from collections.abc import Mapping
from typing import TYPE_CHECKING

import pulumi

from gpuyard.platforms.gke.compute_class import capacity_quota, compute_class
from gpuyard.platforms.gke.pools import has_capacity_quota
from gpuyard.stack.model.names import CPU_POOL, SYSTEM_POOL
from gpuyard.stack.model.plan import OperatorPlan, Plan, PoolPlan, VolumePlan, WorkloadPlan
from gpuyard.stack.resolve.charts import charts_of
from pulumi_gpuyard.base.component import After, Component
from pulumi_gpuyard.kube.chart import Chart, login_for
from pulumi_gpuyard.kube.gpudirect import GpuDirect
from pulumi_gpuyard.kube.operator import Operator
from pulumi_gpuyard.kube.queues import Queues
from pulumi_gpuyard.kube.secrets import Secrets
from pulumi_gpuyard.kube.target import KubeTarget, TeamTarget
from pulumi_gpuyard.kube.volumes import Claim

if TYPE_CHECKING:
    from pulumi_gpuyard.gcp.cloud import Cloud


class Wiring:
    """Registers the namespace and the secrets under `parent`. Each `add_` method registers its part only once.

    `cloud` is None on an existing cluster.
    """

    def __init__(
        self,
        name: str,
        plan: Plan,
        parent: Component,
        cloud: "Cloud | None",
        secrets: Mapping[str, pulumi.Input[str]],
        keep_namespace: bool = False,
    ) -> None:
        self._name, self._parent, self.cloud = name, parent, cloud
        cluster = cloud.cluster if cloud else None
        self.target = KubeTarget(name, plan, cluster=cluster, keep_namespace=keep_namespace, opts=parent.child())
        self.target.images.use(secrets, cloud.repositories if cloud else {})
        self._secrets = Secrets(name, plan, target=self.target, values=secrets, opts=parent.child())
        self._image_access = cloud.image_access if cloud else []
        self._pools: dict[str, list[pulumi.Resource]] = {}
        self.claims: dict[str, Claim] = {}
        self.operators: dict[str, Operator] = {}
        self.charts: dict[str, pulumi.Resource] = {}
        self._values = secrets
        self._small_pods = SYSTEM_POOL if SYSTEM_POOL in plan.pools or not plan.cluster.borrowed else CPU_POOL
        """The pool that operators and gates may run on."""
        for pool in plan.pools.values():
            self.add_pool(pool, parent)

    def add_pool(self, pool: PoolPlan, parent: Component) -> list[pulumi.Resource]:
        """Registers what must exist before a pod can run on a pool, and returns that."""
        if pool.key in self._pools:
            return self._pools[pool.key]
        parts = self._pools[pool.key] = []
        if self.cloud:
            self.cloud.add_pool(pool, parent)
            parts += filter(None, [self.cloud.pools.get(pool.key)])
        if pool.compute_class:
            parts.append(self.target.add(parent, pool.key, compute_class(pool, self.target.plan), after=list(parts)))
        if has_capacity_quota(self.target.plan, pool):
            parts.append(self.target.add(parent, pool.key, capacity_quota(pool), after=list(parts)))
        if pool.fast_network and self.cloud:
            links, secrets = self.cloud.links[pool.key], self._secrets.pull_secrets
            opts = parent.child(*self._image_access) if self.target.plan.mirror else parent.child()
            parts.append(GpuDirect(pool.name, pool, target=self.target, links=links, pull_secrets=secrets, opts=opts))
        return parts

    def add_claim(self, plan: Plan, key: str, parent: Component, late: pulumi.Output[VolumePlan] | None = None) -> None:
        """Registers the claim of a volume whose storage the cloud has already. For `late`, see `Claim`."""
        storage = self.cloud.storage.get(key) if self.cloud else None
        source = late.apply(lambda known: known.name) if late else storage.source if storage else None
        name, opts = plan.volumes[key].claim, parent.child()
        self.claims[key] = Claim(name, plan, key, target=self.target, source=source, late=late, opts=opts)

    def add_operator(self, operator: OperatorPlan) -> None:
        """Installs an operator after the earlier ones: Kueue watches their kinds at once only if they exist."""
        if operator.install == "helm" and operator.key not in self.operators:
            nodes = self._pools.get(self._small_pods, [])
            opts = self._parent.child(*self._image_access, *nodes, *self.operators.values())
            login = login_for(self.target.stack_plan, operator.chart, self._values)
            self.operators[operator.key] = Operator(
                operator.key,
                operator,
                target=self.target,
                pull_secrets=self._secrets.pull_secrets,
                login=login,
                opts=opts,
            )

    def add_charts(self, plan: Plan) -> None:
        """Installs the plan's further charts, once the nodes, the secrets and the operators are there."""
        nodes = [part for key, pool in plan.pools.items() if pool.built_in for part in self._pools[key]]
        for chart in charts_of(plan):
            opts = self._parent.child(*self._image_access, *nodes, self._secrets, *self.operators.values())
            login = login_for(plan, chart.address, self._values)
            self.charts[chart.key] = Chart(chart.key, chart, target=self.target, login=login, opts=opts)

    def add_queues(self, plan: Plan) -> list[pulumi.Resource]:
        """Registers a plan's queues, after Kueue, and returns them."""
        opts = self._parent.child(*self._kueue())
        return self.target.root.once("queues", lambda: Queues(self._name, plan, target=self.target, opts=opts)).add(
            plan
        )

    def for_team(self, plan: Plan) -> "Wiring":
        """Returns the wiring of a plan from `team_view`, and registers the team's namespace, secrets and claims."""
        team = copy.copy(self)
        team.target = team._parent = TeamTarget(self.target, plan, self._parent.child())
        team._secrets = Secrets(
            team.target.name, plan, target=team.target, values=self._values, opts=team.target.child()
        )
        team.claims = {}
        for key in plan.volumes:
            team.add_claim(plan, key, team.target)
        return team

    def needs_of(self, plan: Plan, workload: WorkloadPlan) -> list[After]:
        """Returns what a workload waits for, other than the workloads in its `needs`."""
        pods = [pod for entry in workload.entries for pod in entry.pods]
        pools = {pod.pool.key for pod in pods} | ({self._small_pods} if workload.endings else set())
        mounts = [mount for pod in pods for mount in pod.mounts]
        volumes = {mount.volume.key for mount in mounts}
        volumes |= {workload.code_store.volume.key} if workload.code_store and workload.code_store.volume else set()
        needs: list[After] = [*self._image_access, self._secrets, *self.charts.values()]
        needs += [part for key in sorted(pools) for part in self._pools.get(key, [])]
        needs += [self.claims[key] for key in sorted(volumes)]
        needs += [self.claims[each.volume.key].with_cache(each.cache_gib) for each in mounts if each.cache_gib]
        needs += filter(None, [self.operators.get(workload.kind.operator or "")])
        needs += self._kueue() if workload.ends or workload.kind.operator or self._queues_pods() else []
        return [*needs, *(self.add_queues(plan) if workload.may_queue else [])]

    def for_small_pods(self) -> list[After]:
        """Returns what a small pod of gpuyard's own waits for."""
        kueue = self._kueue() if self._queues_pods() else []
        return [*self._image_access, self._secrets, *self._pools.get(self._small_pods, []), *kueue]

    def _queues_pods(self) -> bool:
        return "kueue" in self.operators and self.operators["kueue"].sees_pods

    def _kueue(self) -> list[After]:
        """Returns what to wait for until Kueue answers. Its webhook sees every job, whether that is queued or not."""
        return [kueue, kueue.answers] if (kueue := self.operators.get("kueue")) else []
