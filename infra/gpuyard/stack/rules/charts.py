"""A Helm chart must be one that Helm can find, and must not do what gpuyard does already."""

import os
from collections.abc import Iterator

from gpuyard.base.findings import Finding, Rule
from gpuyard.stack.model.plan import Draft
from gpuyard.stack.resolve.charts import ChartPlan, charts_of

CHART = Rule("chart", "Helm must be able to find a chart, and a stack installs each operator once.")
UNPINNED = Rule("chart-version", "Without a `version`, a chart can change with any update.")

_LONGEST_RELEASE = 53
_OPERATORS = {"kuberay-operator": "kuberay", "kueue": "kueue"}


def check(plan: Draft) -> Iterator[Finding]:
    for chart in charts_of(plan):
        path, spec = ("charts", chart.key), chart.spec
        yield from _source(plan, chart)
        if not chart.is_local and not spec.version and not spec.chart.endswith(".tgz"):
            message = "without a version, any update may install a newer chart"
            yield UNPINNED.warning((*path, "version"), message, "add the version, in quotes")
        if len(chart.release) > _LONGEST_RELEASE:
            yield CHART.error(path, f"Helm allows a name {_LONGEST_RELEASE} characters", "choose a shorter one")
        if (operator := _OPERATORS.get(spec.chart.rpartition("/")[2])) in plan.operators:
            message = f"the stack already installs {operator}, and two copies would conflict"
            yield CHART.error((*path, "chart"), message, f"and use operators.{operator}", {path: None})


def _source(plan: Draft, chart: ChartPlan) -> Iterator[Finding]:
    path, written = ("charts", chart.key), chart.spec.chart
    at, (scheme, is_address, _) = (*path, "chart"), written.partition("://")
    if is_address and scheme not in ("oci", "http", "https"):
        yield CHART.error(at, f"Helm cannot fetch from {scheme}://", "use an oci:// or https:// address, or a folder")
    elif is_address and chart.spec.repository:
        yield CHART.error(
            (*path, "repository"),
            "chart is already a full address, so it takes no repository",
            edit={(*path, "repository"): None},
        )
    elif is_address and scheme != "oci" and not written.partition("?")[0].endswith((".tgz", ".tar.gz")):
        fix = "write this address under repository, and the chart's name under chart"
        yield CHART.error(at, "an https:// address in chart must point at the chart's .tgz file", fix)
    elif chart.spec.repository and "/" in written:
        yield CHART.error(
            at, "when repository is set, chart must be only the chart's name", edit={at: written.rpartition("/")[2]}
        )
    elif chart.is_local and not _is_chart(plan, written):
        fix = "name a folder that has one. For a chart in a Helm repository, add repository: https://..."
        yield CHART.error(at, f"there is no {written}/Chart.yaml beside Pulumi.yaml", fix)


def _is_chart(plan: Draft, written: str) -> bool:
    place = plan.config.project.root / written
    return os.path.isfile(place if written.endswith(".tgz") else place / "Chart.yaml")
