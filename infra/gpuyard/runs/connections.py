"""The stacks that this user has connected to."""

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import platformdirs

from gpuyard.base.errors import GpuyardError
from gpuyard.base.text import listing

if TYPE_CHECKING:
    from gpuyard.clients.kube import Kube


@dataclass(frozen=True)
class Connection:
    """How to reach a stack with no Pulumi. It holds no credential."""

    project: str
    stack: str
    prefix: str
    kubeconfig: Any
    """A path, or for GKE the content."""
    context: str | None
    namespaces: dict[str, str]
    """By team. The stack's own is under the empty name, if the user may use it."""

    @property
    def name(self) -> str:
        return f"{self.project}/{self.stack}"

    def save(self) -> None:
        _write([*(each for each in saved() if each.name != self.name), self])


def saved() -> list[Connection]:
    """Returns the connections, the newest last."""
    try:
        return [Connection(**each) for each in json.loads(_file().read_bytes())]
    except FileNotFoundError:
        return []
    except (OSError, TypeError, ValueError) as error:
        raise GpuyardError(f"Cannot read {_file()}: {error}", "Delete it, and run gpuyard connect again.") from None


def find(address: str | None) -> Connection | None:
    """Returns the connection to STACK, PROJECT/STACK or ORG/PROJECT/STACK. With no address, the newest."""
    if not address:
        return next(reversed(saved()), None)
    wanted = "/".join(address.split("/")[-2:])
    if len(found := [each for each in saved() if wanted in (each.stack, each.name)]) > 1:
        raise GpuyardError(f"Say which stack, with -s: {listing(each.name for each in found)}.")
    return next(iter(found), None)


def forget(address: str | None) -> str:
    """Forgets a connection, by default the newest, and returns its stack."""
    if not (gone := find(address)):
        names = listing((each.name for each in saved()), "and")
        raise GpuyardError(f"There is no such connection. The connections are: {names}.")
    _write([each for each in saved() if each != gone])
    return address or gone.stack


def user_of(kube: "Kube") -> str:
    """Returns the name by which the cluster knows this user."""
    review = kube.call("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", {"kind": "SelfSubjectReview"})
    return str(review["status"]["userInfo"]["username"])


def _file() -> Path:
    return platformdirs.user_config_path("gpuyard") / "connections.json"


def _write(connections: list[Connection]) -> None:
    file = _file()
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        (new := file.with_suffix(f".{os.getpid()}")).write_text(json.dumps([*map(asdict, connections)], indent=1))
        new.replace(file)
    except OSError as error:
        raise GpuyardError(
            f"Cannot write {file}: {error.strerror}.", "Set XDG_CONFIG_HOME to a folder of yours."
        ) from None
