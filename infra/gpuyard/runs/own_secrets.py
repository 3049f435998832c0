"""`submit --secret`: values from the user's environment, in a Secret that goes when the runs have ended.

No message here holds a value, nor a name that may be one.
"""

import base64
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from gpuyard.agent.api import owned_by
from gpuyard.base.errors import GpuyardError
from gpuyard.base.findings import Finding
from gpuyard.base.keys import walk
from gpuyard.clients.kube import Kube, KubeError, Object
from gpuyard.stack.manifests import manifest
from gpuyard.stack.model.plan import WorkloadPlan
from gpuyard.stack.model.ranks import rank_variables
from gpuyard.stack.rules.credentials import credential_paths
from gpuyard.stack.spec.config import CREDENTIAL

_RESERVED = {"PATH", "HOME", "HOSTNAME", "LD_LIBRARY_PATH", "LOCAL_RANK", *rank_variables(1, "0", "", 1)}
_RESERVED |= {"RAY_ADDRESS", "RAY_AUTH_MODE", "RAY_AUTH_TOKEN"}
_RESERVED_PREFIXES = ("GPUYARD_", "KUBERNETES_")
_MOST_BYTES = 128_000
"""Linux starts no program that has a variable of more than 128 KiB."""
_TELLING = 8
"""A value that is shorter than this may be in another text by chance."""
_MARK = "--secret "
"""Before a variable's name, it stands in for the name of one of the stack's secrets, which has no space."""
_HOW = "Export the variable in your shell, and pass only its name, with no $: --secret HF_TOKEN"


def check_names(names: Sequence[str], plain: Iterable[str], texts: Iterable[str]) -> None:
    """Raises GpuyardError unless each name has a value that can be sent. `plain` has the run's other variables.

    `texts` has all else that was typed, which goes into the record.
    """
    others, typed = set(plain), "\0".join(texts)
    for name in names:
        if "=" in name:
            raise GpuyardError("--secret takes a name, and no value, which would stay in your shell's history.", _HOW)
        if name not in os.environ and not _is_surely_a_name(name):
            raise GpuyardError("--secret was given what is not the name of a variable that is set.", _HOW)
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,200}", name):
            raise GpuyardError("A name after --secret may have only letters, digits and '_'.", _HOW)
        if name in _RESERVED or name.startswith(_RESERVED_PREFIXES):
            raise GpuyardError(f"{name} cannot be a secret, since the cluster sets it.", "Use another name.")
        if name in others:
            raise GpuyardError(f"{name} is given with --secret, and is also set in the open.", "Keep only --secret.")
        if len(value := _value(name)) >= _TELLING and value in typed:
            raise GpuyardError(
                f"The value of {name} is also in another option or argument, which teammates can read.",
                f"Take it out there, and have the program read ${name}.",
            )


def with_secrets(workload: WorkloadPlan, names: Sequence[str]) -> WorkloadPlan:
    """Gives each pod the variables, in the place of any that the template has. `point_at` completes them."""
    if not names:
        return workload
    own = {name: _MARK + name for name in names}
    specs = [pod.spec.model_copy(update={"secret_env": pod.spec.secret_env | own}) for pod in workload.pods]
    return replace(
        workload, pods=tuple(replace(pod, spec=spec) for pod, spec in zip(workload.pods, specs, strict=True))
    )


def require_own_pods(workload: WorkloadPlan, names: Sequence[str]) -> None:
    if names and workload.ray_cluster:
        raise GpuyardError(
            f"A job on the Ray cluster {workload.ray_cluster} takes no --secret: Ray would keep the value in its "
            "record of the job, for all who can open its dashboard.",
            "Nothing was submitted. Use a ray-job that brings its own cluster.",
        )


def point_at(secret: str, objects: list[Object]) -> None:
    for source in (value for path, value in walk(objects) if path[-1:] == ("secretKeyRef",)):
        if source.get("key", "").startswith(_MARK):
            source |= {"name": secret, "key": source["key"].removeprefix(_MARK)}


def send(kube: Kube, metadata: Object, names: Sequence[str]) -> None:
    """Makes the Secret, as the property of an empty ConfigMap with this metadata.

    The keeper finds and deletes that, so it needs no right to list or delete Secrets.
    """
    holder = kube.create("configmaps", manifest("v1", "ConfigMap", metadata["name"], metadata))
    data = {name: base64.b64encode(_value(name).encode()).decode() for name in names}
    own = metadata | {"ownerReferences": owned_by(holder)}
    try:
        kube.create("secrets", manifest("v1", "Secret", metadata["name"], own, data=data, immutable=True))
    except KubeError as error:
        said = str(error)  # a cluster's own policy may quote what it refuses
        for text in (*data.values(), *map(_value, names)):
            said = said.replace(text, "...")
        fix = "Nothing was submitted." + " An administrator's pulumi up gives a team that right." * (
            error.status == 403
        )
        raise GpuyardError(f"The Secret for --secret cannot be made. {said}", fix) from None


def with_advice(finding: Finding) -> Finding:
    """Gives a finding about a run's credential the fix that needs no Pulumi."""
    if finding.rule != CREDENTIAL.name or finding.path[:1] != ("workloads",):
        return finding
    name = finding.path[-1] if finding.path[-2:-1] == ("env",) else "NAME"
    return replace(finding, fix=f"take it out, export it in your shell as {name}, and pass --secret {name}")


def _is_surely_a_name(text: str) -> bool:
    """Tells a name from a value, which a `$` before the name would give."""
    is_known = text in os.environ.values() or any(credential_paths({"A": text}, ("workloads", "env")))
    return not is_known and bool(re.fullmatch(r"[A-Z]{1,12}\d{0,2}(_[A-Z]{1,12}\d{0,2})*", text))


def _value(name: str) -> str:
    if not (value := os.environ.get(name, "")).strip():
        how = "is empty" if name in os.environ else "is not set"
        raise GpuyardError(f"--secret {name}: that variable {how} in your environment.", f"Set it: export {name}=...")
    if re.search(r"[\ud800-\udfff]", value) or len(value.encode()) > _MOST_BYTES:
        raise GpuyardError(f"The value of {name} must be UTF-8 text of at most 128 kB.", "Encode or shorten it.")
    return value
