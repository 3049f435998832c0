"""Turns what the user wrote for one side of a copy into a store and a path in it."""

import contextlib
import os
import posixpath
import re
from collections.abc import Callable, Iterator

from gpuyard.access.transfer.copy_plan import Place
from gpuyard.access.transfer.local import LocalStore
from gpuyard.access.transfer.store import Store
from gpuyard.base.errors import GpuyardError
from gpuyard.base.text import listing
from gpuyard.plan.helper_job import MOUNT
from gpuyard.stack.model.google_sign_in import SignIn, sign_in_of
from gpuyard.stack.model.plan import Draft, VolumePlan

_IN_STACK = re.compile(r"(?:(volume|workload)/)?([A-Za-z][-\w]*):(.*)", re.DOTALL)
_LIKE_REMOTE = re.compile(r"((volumes|workloads|runs?)/)?[^/]*:")
_STREAM = re.compile(r"-|/dev/std(in|out|err)|(/dev|/proc/\w+)/fd/\d+")


def is_local(text: str) -> bool:
    return not _IN_STACK.fullmatch(text)


@contextlib.contextmanager
def opened(
    text: str, load: Callable[[str], Draft], rank: str | None, writing: bool, sign_in: Callable[[], SignIn] = dict
) -> Iterator[Place]:
    """Yields the place that one side of a copy names.

    `load` gives the plan that has a name, which a local path and a gs:// address do without. The latter
    needs only the stack's `sign_in`.
    """
    if not (match := _IN_STACK.fullmatch(text)):
        yield _local(text, writing)
        return
    section, name, path = match.groups()
    if text.startswith("gs://"):
        bucket, _, path = text.removeprefix("gs://").partition("/")
        yield Place(_bucket(bucket, sign_in()), _below("/", path, text), text)
        return
    plan = load(name)
    volume = plan.volumes.get(name) if section != "workload" else None
    is_workload = name in plan.workloads and section != "volume"
    if volume and is_workload:
        raise GpuyardError(f"{name} is both a volume and a workload. Write volume/{text} or workload/{text}.")
    if volume and writing and volume.spec.read_only:
        raise GpuyardError(f"The volume {name} is declared readOnly, so nothing is copied to it.")
    if volume:
        with _on_volume(plan, volume, path, text) as place:
            yield place
    elif is_workload:
        yield _in_workload(plan, name, path, rank, text)
    else:
        raise GpuyardError(
            f"{plan.config.stack} has no {section or 'volume or workload'} {name}. "
            f"Volumes: {listing(plan.volumes, 'and')}. Workloads: {listing(plan.workloads, 'and')}. "
            f"For a local file that has a colon in its name, write ./{text}"
        )


def _bucket(name: str, sign_in: SignIn) -> Store:
    from gpuyard.access.transfer.bucket import BucketStore  # loads Google's libraries

    return BucketStore(name, sign_in)


def _local(text: str, writing: bool) -> Place:
    if _STREAM.fullmatch(text):
        raise GpuyardError(
            f"{text} stands for a stream, and cp copies only files and folders.",
            "Name a file or a folder." + " For one that is called -, write ./-" * (text == "-"),
        )
    if _LIKE_REMOTE.match(text) and (writing or not os.path.lexists(text)):
        raise GpuyardError(
            f"{text} is not VOLUME:PATH, WORKLOAD:PATH, RUN:PATH or gs://BUCKET/PATH, and cp reaches no other machine.",
            f"For another machine, use scp or rsync. For a local file that has a colon in its name, write ./{text}",
        )
    path = os.path.expanduser(text)
    # A link that the user names as the target is followed, as any program that writes a file follows it.
    return Place(LocalStore(), os.path.realpath(path) if writing else os.path.join(*_real_folder(path)), text)


@contextlib.contextmanager
def _on_volume(plan: Draft, volume: VolumePlan, path: str, text: str) -> Iterator[Place]:
    if path.partition("/")[0] == "~":
        raise GpuyardError(f"{text} starts with ~, and a volume has no home. Write a path relative to its root.")
    if volume.traits.object_store:
        yield Place(
            _bucket(volume.name, sign_in_of(plan.config)), _below(f"/{volume.spec.sub_path or ''}", path, text), text
        )
        return
    from gpuyard.access.transfer import in_cluster  # loads the Kubernetes client, which a bucket does without

    path = _below(MOUNT, path, text)
    with in_cluster.of_volume(plan, volume) as store:
        yield Place(store, path, text)


def _in_workload(plan: Draft, key: str, path: str, rank: str | None, text: str) -> Place:
    from gpuyard.access.transfer import in_cluster  # loads the Kubernetes client

    store = in_cluster.of_workload(plan, key, rank)
    path = store.home() + path[1:] if path.partition("/")[0] == "~" else path
    return Place(store, _below("/", path if path.startswith("/") else f"{store.working_folder()}/{path}", None), text)


def _below(top: str, path: str, text: str | None) -> str:
    """Joins a path onto `top`. With `text`, a path that climbs above `top` is refused."""
    inner = posixpath.normpath(path.lstrip("/") or ".")
    if text and inner.split("/")[0] == "..":
        raise GpuyardError(f"{text} leads outside its volume. Write a path relative to the volume's root.")
    return posixpath.normpath(posixpath.join("/" + top.strip("/"), inner))


def _real_folder(text: str) -> tuple[str, ...]:
    """Resolves the links in a source's folder. A source keeps its own name, even if it is a link."""
    folder, name = os.path.split(text)
    return (os.path.realpath(text),) if name in ("", ".", "..") else (os.path.realpath(folder), name)
