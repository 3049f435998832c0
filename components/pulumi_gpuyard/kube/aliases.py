"""The other URNs under which an earlier update may have made a workload's objects.

Pulumi creates before it deletes. So an object that came under a new URN would first collide with itself, and then be
deleted as the old one. With an alias it is the same resource: it stays, or is deleted before it is made again.
"""

from collections.abc import Iterable, Sequence

import pulumi

from gpuyard.kinds.controllers import BY_TOKEN
from gpuyard.stack.manifests.objects import Part
from pulumi_gpuyard.kube.target import token_of

_MAIN = tuple(BY_TOKEN)
"""One of these takes another's place, since KubeRay names a Job and a Service after its own objects."""
_ROLES = ("after", "redis")
"""The object of such a role in the workload `a` has the same name as the main object of a workload `a-ROLE`."""


class Lineage:
    """What one workload's component may have been before.

    `token` is its Pulumi type, `kinds` are those of every kind of workload, and `opts` its own options.
    """

    def __init__(self, name: str, token: str, kinds: Iterable[str], opts: pulumi.ResourceOptions | None) -> None:
        self._name, self._token, self._kinds = name, token, sorted({token, *kinds})
        self._opts = opts or pulumi.ResourceOptions()

    def options(self) -> pulumi.ResourceOptions:
        """Returns the component's options, with its URN under each other kind. Its children inherit these."""
        others = [pulumi.Alias(type_=token) for token in self._kinds if token != self._token]
        return self._opts.merge(pulumi.ResourceOptions(aliases=others))

    def of_part(self, part: Part, parts: Sequence[Part]) -> list[pulumi.Alias]:
        """Returns the aliases of one of the workload's objects, beside those that it inherits."""
        token, aliases = token_of(part.body), []
        beside = [token_of(each.body) for each in parts if each.role == part.role and token_of(each.body) in _MAIN]
        if not part.role and beside[:1] == [token]:
            aliases += [pulumi.Alias(type_=other) for other in _MAIN if other not in beside]
        stem, _, suffix = self._name.rpartition("-")
        if part.role in _ROLES:
            other = f"{self._name}-{part.role}"
        elif not part.role and stem and suffix in _ROLES:
            other = f"{stem}.{suffix}"
        else:
            return aliases
        if token in _MAIN or part.body["kind"] == "Service":
            above = self._opts.parent
            aliases += [pulumi.Alias(name=other, type_=f"{kind}${token}", parent=above) for kind in self._kinds]
        return aliases
