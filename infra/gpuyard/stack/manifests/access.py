"""Roles and their bindings."""

from collections.abc import Iterable, Sequence

from gpuyard.stack.manifests import Manifest, manifest

RBAC = "rbac.authorization.k8s.io"
READ = "get list watch"


def rule(group: str, resources: str, verbs: str, names: Sequence[str] = ()) -> Manifest:
    only = {"resourceNames": list(names)} if names else {}
    return {"apiGroups": [group], "resources": resources.split(), "verbs": verbs.split(), **only}


def account(name: str, namespace: str) -> Manifest:
    return {"kind": "ServiceAccount", "name": name, "namespace": namespace}


def person(member: str) -> Manifest:
    """Returns the subject for a team's member. To GKE, a Google service account is a user."""
    kind, _, name = member.partition(":")
    return {"apiGroup": RBAC, "kind": "Group" if kind == "group" else "User", "name": name}


def granted(name: str, namespace: str | None, rules: list[Manifest], to: Iterable[Manifest]) -> list[Manifest]:
    """Returns a role and its binding. With no namespace they are cluster-wide."""
    kind, metadata = ("Role", {"namespace": namespace}) if namespace else ("ClusterRole", {})
    role = {"apiGroup": RBAC, "kind": kind, "name": name}
    return [
        manifest(f"{RBAC}/v1", kind, name, metadata, rules=rules),
        manifest(f"{RBAC}/v1", f"{kind}Binding", name, metadata, subjects=list(to), roleRef=role),
    ]
