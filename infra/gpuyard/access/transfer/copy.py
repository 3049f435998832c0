"""Copies a file, or a folder's contents, from one store to another. What is already there is left alone."""

import contextlib
import posixpath
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field, replace

from gpuyard.access.transfer.copy_plan import Item, Place, plan_copy
from gpuyard.access.transfer.store import FOLDER, Algorithm, Content, FileProblem

_BATCH_FILES, _BATCH_BYTES = 100, 32 << 20
_ATTEMPTS = 3
_MOST_FAILURES = 50
"""After this many the cause is unlikely to lie with the files, and the rest are not tried."""


@dataclass
class CopyProgress:
    """How far a copy has come. Another thread may read it while the copy runs. Files count links too."""

    files: int = 0
    size: int = 0
    copied: int = 0
    skipped: int = 0
    copied_bytes: int = 0
    skipped_bytes: int = 0
    problems: dict[str, str] = field(default_factory=dict)


def copy(source: Place, target: Place, counts: CopyProgress) -> None:
    """Copies a file, or a folder's contents.

    A file that cannot be copied is noted in `counts.problems`, and the others go on.
    """
    planned = plan_copy(source, target)
    items = planned.items
    counts.problems |= planned.problems
    files = [item for item in items if item.entry.kind == "file"]
    links = [item for item in items if item.entry.kind == "link"]
    counts.files, counts.size = len(files) + len(links), sum(item.entry.size for item in files)
    # A link that a file replaces goes first, or moving the file there could follow it.
    target.store.remove(
        [*planned.leftovers, *(item.target for item in files if item.present and item.present.kind == "link")]
    )
    missing = [item.target for item in items if item.entry is FOLDER and not item.present]
    if target.store.implies_folders:
        filled = {posixpath.dirname(item.target) for item in items}
        missing = [path for path in missing if path not in filled]
    target.store.make_folders(missing)
    _Files(source, target, counts).copy(files)
    changed = {item.target: item.entry.target for item in links if item.present != item.entry}
    target.store.make_links(changed)  # last, so that no file is written through one
    counts.copied += len(changed)
    counts.skipped += len(links) - len(changed)


class _Stopped(Exception):
    pass


class _Files:
    def __init__(self, source: Place, target: Place, counts: CopyProgress) -> None:
        self._source, self._target, self._counts = source.store, target.store, counts
        self._lock, self._stopped, self._failures = threading.Lock(), threading.Event(), 0

    def copy(self, items: Sequence[Item]) -> None:
        workers = min(self._source.workers, self._target.workers)
        batches = _batches(items, most=min(_BATCH_FILES, -(-len(items) // workers)))
        with ThreadPoolExecutor(workers) as pool:
            try:
                for done in as_completed([pool.submit(self._batch, batch) for batch in batches]):
                    done.result()
            except BaseException:
                self._stopped.set()
                self._source.close()
                self._target.close()
                raise

    def _batch(self, items: list[Item]) -> None:
        if self._stopped.is_set():
            return
        same = self._already_there([item for item in items if _has_same_size(item)])
        modes = {
            item.target: replace(item.present, executable=item.entry.executable)
            for item in same
            if item.present and item.present.executable != item.entry.executable
        }
        if modes and not self._target.set_executable(modes):
            same, modes = [item for item in same if item.target not in modes], {}
        with self._lock:
            self._counts.copied += len(modes)
            self._counts.skipped += len(same) - len(modes)
            self._counts.skipped_bytes += sum(item.entry.size for item in same)
        done = {item.target for item in same}
        self._send_or_split([item for item in items if item.target not in done], _ATTEMPTS)

    def _already_there(self, items: list[Item]) -> list[Item]:
        """Returns those of these files that have the same checksum on both sides."""
        algorithm: Algorithm = "md5" if "md5" in (self._source.algorithm, self._target.algorithm) else "crc32c"
        ours = self._source.checksums({item.source: item.entry for item in items}, algorithm)
        theirs = self._target.checksums({item.target: item.present or item.entry for item in items}, algorithm)
        return [item for item, one, other in zip(items, ours, theirs, strict=True) if one and one == other]

    def _send_or_split(self, items: list[Item], attempts: int) -> None:
        """Halves a batch that fails, until the file at fault is alone."""
        if not items or self._stopped.is_set():
            return
        try:
            self._send(items)
        except FileProblem as problem:
            first, half = items[0], len(items) // 2
            if half:
                self._send_or_split(items[:half], attempts)
                self._send_or_split(items[half:], attempts)
            elif attempts > 1 and (now := self._source.stat(first.source)) and now.kind == "file":
                self._send_or_split([replace(first, entry=now)], attempts - 1)
            else:
                with self._lock:
                    self._counts.problems[first.name] = str(problem)
                    self._failures += 1
                if self._failures >= _MOST_FAILURES:
                    raise FileProblem(f"{_MOST_FAILURES} files failed, so the rest were not tried: {problem}") from None

    def _send(self, items: list[Item]) -> None:
        moved = 0

        def passed(count: int) -> None:
            nonlocal moved
            if self._stopped.is_set():
                raise _Stopped
            with self._lock:
                moved += count
                self._counts.copied_bytes += count

        sources = {item.source: item.entry for item in items}
        algorithm, wanted = self._source.algorithm, self._target.algorithm
        checksums = self._source.checksums(sources, algorithm) if algorithm else [None] * len(items)
        try:
            with contextlib.closing(self._source.read(sources)) as streams:
                contents = (
                    Content(read, item.entry, {algorithm: checksum or ""} if algorithm else {}, wanted, passed)
                    for item, checksum, read in zip(items, checksums, streams, strict=True)
                )
                self._target.write({item.target: item.entry for item in items}, contents)
        except BaseException:
            with self._lock:
                self._counts.copied_bytes -= moved
            raise
        with self._lock:
            self._counts.copied += len(items)


def _batches(items: Sequence[Item], most: int) -> Iterator[list[Item]]:
    """Splits the files into batches. Small files go together, because each command in a pod costs a connection."""
    batch: list[Item] = []
    size = 0
    for item in items:
        if batch and (len(batch) >= most or size + item.entry.size > _BATCH_BYTES):
            yield batch
            batch, size = [], 0
        batch.append(item)
        size += item.entry.size
    yield batch


def _has_same_size(item: Item) -> bool:
    return item.present is not None and (item.present.kind, item.present.size) == (item.entry.kind, item.entry.size)
