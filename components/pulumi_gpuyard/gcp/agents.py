"""Google's service agents in a cluster's project, and their use of the stack's key."""

import re
from collections.abc import Callable
from functools import cached_property

import pulumi
import pulumi_gcp as gcp

from gpuyard.platforms.gke.agents import KEY_ROLE, PROJECT_NUMBER, agent_email
from gpuyard.stack.model.plan import ClusterPlan
from pulumi_gpuyard.base.component import Component
from pulumi_gpuyard.base.lookups import lookups, once

EnableApi = Callable[[str], pulumi.Resource | None]
_MADE_ON_REQUEST = ("artifactregistry", "container", "file", "lustre")
"""Google may make these agents only with the service's first resource, which is too late for a grant."""


class Agents:
    """Makes each grant once, under `parent`. `enable_api` switches an API on, and returns what to wait for."""

    def __init__(self, cluster: ClusterPlan, parent: Component, enable_api: EnableApi | None) -> None:
        self._cluster, self._parent, self._enable_api = cluster, parent, enable_api
        self._on_key: dict[str, pulumi.Resource] = {}

    @classmethod
    def of(cls, cluster: ClusterPlan, parent: Component, enable_api: EnableApi | None = None) -> "Agents":
        """Returns a cluster's agents. The first caller's `parent` and `enable_api` count."""
        return once(("agents", cluster.names.owner), lambda: cls(cluster, parent, enable_api))

    def member(self, api: str) -> str:
        return f"serviceAccount:{agent_email(api, self.project_number)}"

    def api(self, name: str) -> pulumi.Resource | None:
        """Returns what switches an API on. Its agent does not exist before that."""
        return self._enable_api(name) if self._enable_api else None

    def may_use_key(self, api: str) -> pulumi.Resource | None:
        """Lets a service encrypt with `kmsKey`, and returns the grant. Returns None if the stack makes none.

        The grant is never revoked. An agent serves the whole project, so kept data and other stacks rely on it too.
        """
        cluster, name = self._cluster, f"key.{api}"
        if not (key := cluster.spec.kms_key) or not cluster.spec.grant_kms_key:
            return None
        if api not in self._on_key:
            exists = None if api == "storage" else self.api(api)
            if api in _MADE_ON_REQUEST:
                exists = gcp.projects.ServiceIdentity(
                    name, project=cluster.project, service=f"{api}.googleapis.com", opts=self._parent.child(exists)
                )
            self._on_key[api] = gcp.kms.CryptoKeyIAMMember(
                name,
                crypto_key_id=key,
                role=KEY_ROLE,
                member=self.member(api),
                opts=self._parent.child(exists, retain_on_delete=True),
            )
        return self._on_key[api]

    @cached_property
    def project_number(self) -> str:
        """Reads it from the address of Cloud Storage's agent. That needs no API switched on, and makes the agent."""
        project, options = self._cluster.project, pulumi.InvokeOptions(parent=self._parent)
        found = lookups().at_google(
            f"the service agents of {project}", lambda: gcp.storage.get_project_service_account(project, opts=options)
        )
        number = re.search(r"\d+", (found and found.email_address) or "")
        return number[0] if number else PROJECT_NUMBER
