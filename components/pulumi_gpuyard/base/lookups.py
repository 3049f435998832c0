"""What a program asks of the world before it registers a resource: its own state, Google, and an existing cluster."""

import json
import os
import re
import weakref
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, cast

import pulumi
from pulumi.runtime.proto.resource_pb2_grpc import ResourceMonitorStub

from gpuyard.base.errors import GpuyardError
from gpuyard.clients.running_cli import RunningCli
from gpuyard.stack.model.google_sign_in import KEYS, LOG_IN, SignIn, sign_in_from, signed_in
from gpuyard.stack.model.names import SIMULATED_VARIABLE
from gpuyard.stack.model.state import StackState
from gpuyard.stack.spec.project import Project

if TYPE_CHECKING:
    from gpuyard.clients.kube import Kube
    from gpuyard.platforms.gke.client.rest import GoogleRest
    from gpuyard.stack.model.cluster_facts import ClusterFacts
    from gpuyard.stack.model.plan import ClusterPlan, Plan

T = TypeVar("T")
_IMPORTS_WITH_EDITS = (3, 174)
_API_IS_OFF = re.compile(r"SERVICE_DISABLED|accessNotConfigured|has not been used in project")


class Lookups(Protocol):
    @property
    def deploying(self) -> bool:
        """Whether this run changes anything. A preview does not."""

    @property
    def state(self) -> StackState:
        """The stack's resources before this update."""

    @property
    def imports_with_edits(self) -> bool:
        """Whether the CLI can import a resource and then update it. Before 3.174, any difference fails the import."""

    def earlier_configs(self) -> list[dict[str, Any]]:
        """Returns the config of the latest updates, the newest first."""

    def at_google(self, what: str, ask: Callable[[], T], if_absent: GpuyardError | None = None) -> T | None:
        """Returns what the provider finds. If Google has no such thing, raises `if_absent`, or else returns None."""

    def existing_cluster(self, plan: "Plan") -> "Kube | None":
        """Connects to the plan's existing cluster. None means that there is nothing to look into."""

    def borrowed_cluster(self, cluster: "ClusterPlan", parent: pulumi.Resource | None = None) -> "ClusterFacts | None":
        """Returns what Google says of a cluster with `existing`. It asks once, with the first `parent`'s login."""


class NoLookups:
    """Finds nothing. It serves a program that runs with no engine, as `gpuyard diff` and users' unit tests do."""

    deploying = False
    state = StackState()
    imports_with_edits = True

    def earlier_configs(self) -> list[dict[str, Any]]:
        return []

    def at_google(self, what: str, ask: Callable[[], T], if_absent: GpuyardError | None = None) -> T | None:
        return None

    def existing_cluster(self, plan: "Plan") -> "Kube | None":
        return None

    def borrowed_cluster(self, cluster: "ClusterPlan", parent: pulumi.Resource | None = None) -> "ClusterFacts | None":
        return None


class LiveLookups:
    def __init__(self) -> None:
        """Starts to read the state, while the program loads its SDKs."""
        project, stack = pulumi.get_project(), pulumi.get_stack()
        address, background = f"{pulumi.get_organization()}/{project}/{stack}", ThreadPoolExecutor(1)
        self._address = address
        self._cli = cli = background.submit(RunningCli.find, project, stack)
        self._state = background.submit(lambda: cli.result().state(address))
        background.shutdown(wait=False)

    @property
    def deploying(self) -> bool:
        return not pulumi.runtime.is_dry_run()

    @property
    def state(self) -> StackState:
        return self._state.result()

    @cached_property
    def imports_with_edits(self) -> bool:
        return self._cli.result().version() >= _IMPORTS_WITH_EDITS

    def earlier_configs(self) -> list[dict[str, Any]]:
        return once("history", lambda: self._cli.result().earlier_configs(self._address))

    def at_google(self, what: str, ask: Callable[[], T], if_absent: GpuyardError | None = None) -> T | None:
        try:
            return ask()
        except Exception as error:  # Pulumi raises a bare Exception for a failed invoke
            if not means_absent(str(error)):
                fix = f"Check gcp:project. {LOG_IN}"
                raise GpuyardError(f"Cannot look up {what}: {error}", fix) from None
        if if_absent:
            raise if_absent
        return None

    def existing_cluster(self, plan: "Plan") -> "Kube | None":
        if plan.cluster.owned:
            return None
        from gpuyard.clients.kube import Kube  # the client library is slow to load, and most stacks need none

        if plan.cluster.borrowed:
            facts = self.borrowed_cluster(plan.cluster)
            return once(("kube", facts.address), lambda: Kube(json.loads(facts.kubeconfig))) if facts.endpoint else None
        access = plan.cluster.access(plan.config.project.root)
        return once(("kube", *access), lambda: Kube(*access))

    def borrowed_cluster(self, cluster: "ClusterPlan", parent: pulumi.Resource | None = None) -> "ClusterFacts":
        from gpuyard.platforms.gke.client.clusters import read_cluster
        from gpuyard.stack.model.cluster_facts import ClusterAddress

        def ask() -> "ClusterFacts":
            if not (rest := provider_login(parent)):
                raise GpuyardError(f"Google's provider has no access token, so {cluster.name} cannot be read.", LOG_IN)
            return replace(read_cluster(rest, address), sign_in=program_sign_in())

        return once(address := ClusterAddress.of(cluster), ask)


_SHARED: weakref.WeakKeyDictionary[Any, dict[Hashable, object]] = weakref.WeakKeyDictionary()


def this_program() -> Any:
    """Returns an object that stands for this run of the program. Under the Automation API, a process has many."""
    return pulumi.runtime.settings.get_monitor()


def lookups() -> Lookups:
    """Returns this program's look-ups, which are live if it is connected to an engine."""
    return once("lookups", LiveLookups) if isinstance(this_program(), ResourceMonitorStub) else NoLookups()


def once(key: Hashable, make: Callable[[], T]) -> T:
    """Returns what all components of this run of the program share under `key`, and makes it at the first call."""
    shared = _SHARED.setdefault(this_program(), {}) if this_program() else {}
    if key not in shared:
        shared[key] = make()
    return cast(T, shared[key])


def provider_login(parent: pulumi.Resource | None) -> "GoogleRest | None":
    """Borrows the token of a resource's Google provider, so that its credentials and impersonation hold.

    Returns None if there is no engine, or if the provider is not configured yet, as may be so in a preview.
    """
    import pulumi_gcp as gcp  # slow to load

    options = pulumi.InvokeOptions(parent=parent)
    config = lookups().at_google("the provider's login", lambda: gcp.organizations.get_client_config(options))
    if not config or not (token := config.access_token):
        return None
    from gpuyard.platforms.gke.client.login import GoogleLogin  # Google's libraries take time to load
    from gpuyard.platforms.gke.client.rest import GoogleRest

    return GoogleRest(GoogleLogin(_delivered(), token))


def program_sign_in() -> SignIn:
    """Returns the sign-in of the stack's default Google provider."""
    secret = [f"gcp:{key}" for key in KEYS if pulumi.runtime.config.is_config_secret(f"gcp:{key}")]
    address = f"{pulumi.get_organization()}/{pulumi.get_project()}/{pulumi.get_stack()}"
    return sign_in_from({f"gcp:{key}": value for key, value in _delivered().items()}, secret, address)


def for_the_state(kubeconfig: str) -> str:
    """Returns a GKE kubeconfig that signs in as the provider does, and reads the same on every machine.

    Pulumi's Kubernetes provider runs beside Pulumi.yaml, without that file's `virtualenv` on its PATH.
    """
    project = Project.find(Path.cwd())
    runtime = project.settings.get("runtime") if project else None
    virtualenv = (runtime.get("options") or {}).get("virtualenv") if isinstance(runtime, dict) else None
    return signed_in(kubeconfig, program_sign_in(), f"{virtualenv or '.venv'}/bin")


def _delivered() -> SignIn:
    return {key: value for key in KEYS if (value := pulumi.runtime.get_config(f"gcp:{key}"))}


def may_send(needs_containers: bool) -> bool:
    """Tells whether this run uploads, builds and pushes. A sandbox skips what only a container could use."""
    return lookups().deploying and not (needs_containers and os.environ.get(SIMULATED_VARIABLE))


def means_absent(error: str) -> bool:
    """Tells whether a failed look-up means that the thing does not exist. An invoke's error has only its text.

    It does for Google's status 404, for an API that is still off, and for the provider's own "NAME not found".
    """
    if status := re.search(r"\bError (\d{3})\b", error):
        return status[1] == "404" or (status[1] == "403" and bool(_API_IS_OFF.search(error)))
    return bool(re.search(r"\bnot found\b", error, re.IGNORECASE)) and "credential" not in error.lower()
