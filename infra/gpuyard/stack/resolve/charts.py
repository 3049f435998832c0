"""Resolves the Helm charts under `charts`, and finds the login for a private one."""

from dataclasses import dataclass
from typing import Any

from gpuyard.stack.model.plan import Draft, RegistryPlan
from gpuyard.stack.spec.policies import Chart


@dataclass(frozen=True)
class ChartPlan:
    key: str
    spec: Chart
    release: str
    namespace: str

    @property
    def is_local(self) -> bool:
        return not self.spec.repository and "://" not in self.spec.chart

    @property
    def address(self) -> str:
        """Where Helm asks for it."""
        return self.spec.repository or self.spec.chart

    def to_json(self) -> dict[str, Any]:
        source = {"chart": self.spec.chart, "repository": self.spec.repository, "version": self.spec.version}
        return source | {"release": self.release, "namespace": self.namespace}


def charts_of(plan: Draft) -> list[ChartPlan]:
    """Returns the charts. In a namespace that other stacks may use too, a release's name has the stack's tag."""
    cluster, found = plan.cluster, []
    for key, spec in plan.spec.charts.items():
        shared = not cluster.owned and bool(spec.namespace or cluster.spec.namespace)
        release = f"{key}-{cluster.names.tag}" if shared else key
        found.append(ChartPlan(key, spec, release, spec.namespace or cluster.namespace))
    return found


def registry_for(plan: Draft, address: str) -> RegistryPlan | None:
    """Returns the private registry whose login is for a chart's address: one on the same host, and the nearest path."""
    place = address.partition("://")[2]
    private = (each for each in plan.registries.values() if each.spec.kind == "private")
    same_host = [each for each in private if each.host == place.partition("/")[0]]
    return max(same_host, key=lambda each: place.startswith(each.url) * len(each.url), default=None)
