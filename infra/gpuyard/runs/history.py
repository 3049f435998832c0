"""What a stack with teams remembers beyond its records: the ledger and, in a bucket, past runs with their logs."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from gpuyard.agent.api import Refused
from gpuyard.agent.archive import folder_name, latest_name
from gpuyard.agent.ledger import LaterFormat, index_name, load
from gpuyard.agent.record import RUN_NAME
from gpuyard.agent.submission import Submission
from gpuyard.base.errors import GpuyardError
from gpuyard.stack.model.google_sign_in import SignIn
from gpuyard.stack.model.names import history_bucket
from gpuyard.stack.model.publication import too_old

if TYPE_CHECKING:
    from gpuyard.agent.shelves import Readable


class _NoCluster:
    """What a past run's record has in place of its cluster: one in which nothing is left."""

    def call(self, method: str, path: str, body: Any = None, **query: str) -> Any:
        raise Refused(404, "the run is no longer in the cluster")

    def lines(self, path: str, **query: str) -> Iterator[bytes]:
        return iter(())


@dataclass(frozen=True)
class PastRun:
    """A record as the bucket has it."""

    namespace: str
    name: str
    folder: dict[str, Any]

    @property
    def submission(self) -> Submission:
        with reading():
            return Submission(_NoCluster(), self.folder["record"])


@dataclass(frozen=True)
class History:
    shelf: "Readable"
    teams: dict[str, str]
    """The team of each namespace that the user may read. The stack's own has the empty name."""
    is_whole: bool
    """Whether those are all."""
    removed: frozenset[str] = frozenset()
    """The namespaces that the stack no longer has."""

    @classmethod
    def on(cls, shelf: "Readable", prefix: str, namespaces: dict[str, str]) -> "History":
        """`namespaces` are the user's, by team. An administrator also gets those of teams that have been removed."""
        teams = {namespace: team for team, namespace in namespaces.items()}
        with reading():
            earlier = (load(shelf, index_name(prefix)) if "" in namespaces else None) or {}
        return cls(shelf, earlier | teams, "" in namespaces, frozenset(earlier.keys() - teams))

    def find(self, name: str) -> PastRun | None:
        """Returns the record of a run or a sweep, or the newest of a job from `up`."""
        parts = RUN_NAME.fullmatch(name)
        with reading():
            for namespace, team in self.teams.items():
                latest = None if team else load(self.shelf, latest_name(namespace, name))
                record = latest[1] if latest else parts and parts[1]
                if record and (folder := load(self.shelf, folder_name(namespace, record))):
                    return PastRun(namespace, record, folder)
        return None


def bucket_shelf(prefix: str, sign_in: SignIn) -> "Readable":
    from gpuyard.platforms.gke.client.shelf import BucketShelf  # slow to load

    return BucketShelf(history_bucket(prefix), sign_in)


@contextmanager
def reading() -> Iterator[None]:
    """Turns what an administrator has damaged or deleted into a message."""
    try:
        yield
    except LaterFormat:
        raise too_old("A later gpuyard has written the ledger") from None
    except (zlib.error, ValueError, LookupError, TypeError, FileNotFoundError) as error:
        fix = "Only gpuyard should write there. Put back what was changed, or choose a later time with --since."
        raise GpuyardError(f"The stack's history is damaged, or part of it is missing ({error!r}).", fix) from None
