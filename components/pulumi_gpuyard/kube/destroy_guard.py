"""The resource that stops a plain `pulumi destroy` while a submitted run or a team's job has not ended.

Pulumi's state names `_Guard` by its module and class, so the old path must keep working if either moves.
"""

import os
import sys
from typing import Any

import pulumi
from pulumi import dynamic

from gpuyard.base.text import listing
from gpuyard.clients.running_cli import RunningCli
from gpuyard.stack.model.names import END_RUNS_VARIABLE
from pulumi_gpuyard.base.component import top_components
from pulumi_gpuyard.base.diagnostics import for_pulumi
from pulumi_gpuyard.base.lookups import LiveLookups, lookups
from pulumi_gpuyard.base.program_end import at_the_end


class _Guard(dynamic.ResourceProvider):
    serialize_as_secret_always = False

    def create(self, props: dict[str, Any]) -> dynamic.CreateResult:
        return dynamic.CreateResult("guard", {"stack": props["stack"]})

    def diff(self, _id: str, _olds: dict[str, Any], _news: dict[str, Any]) -> dynamic.DiffResult:
        return dynamic.DiffResult(changes=_olds["stack"] != _news["stack"])

    def update(self, _id: str, _olds: dict[str, Any], _news: dict[str, Any]) -> dynamic.UpdateResult:
        return dynamic.UpdateResult({"stack": _news["stack"]})

    def delete(self, _id: str, _props: dict[str, Any]) -> None:
        """Fails if it sees unfinished work. In any other case it goes on, since a stack bills until it is gone."""
        try:
            from gpuyard.runs.unfinished import clear_teams, unfinished_in  # loads the Kubernetes client

            state = RunningCli.of_plugin().state(_props["stack"])
            if os.environ.get(END_RUNS_VARIABLE) or not (work := unfinished_in(state)):
                return clear_teams(state)
        except Exception:
            return None
        sys.tracebacklimit = 0  # Pulumi prints the exception, and only its message is of use
        stack = _props["stack"].rpartition("/")[2]
        raise pulumi.RunError(
            f"Nothing was destroyed, since that would end {for_pulumi(listing(work, 'and'))}. "
            f"Wait for that (see gpuyard runs -s {stack}), or end it: gpuyard down -s {stack} --yes"
        )


class _GuardResource(dynamic.Resource, module="gpuyard", name="DestroyGuard"):
    pass


def guard_destroy() -> None:
    """Has this program register the guard. An inline program's Pulumi may have no Python to run one with."""
    if isinstance(lookups(), LiveLookups) and RunningCli.started_this_process():
        at_the_end("guard", _register)


async def _register(failure: BaseException | None) -> None:
    """Registers the guard after all else, so that Pulumi deletes it first."""
    if not failure:
        stack = f"{pulumi.get_organization()}/{pulumi.get_project()}/{pulumi.get_stack()}"
        opts = pulumi.ResourceOptions(depends_on=list(top_components()))
        _GuardResource(_Guard(), "submitted-runs", {"stack": stack}, opts)
