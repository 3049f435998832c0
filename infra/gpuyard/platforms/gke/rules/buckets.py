"""A bucket's mount options and soft delete."""

from collections.abc import Iterator

from gpuyard.base.findings import Finding, Rule
from gpuyard.base.keys import KeyPath
from gpuyard.base.text import listing
from gpuyard.base.units import duration
from gpuyard.platforms.gke.volumes import option_name, patched_soft_delete
from gpuyard.stack.model.plan import Draft, VolumePlan
from gpuyard.stack.rules.storage import VOLUME_KEY
from gpuyard.stack.spec.entries import BAD_VALUE

OPTION = Rule("mount-option", "The FUSE driver refuses some options, and parallel downloads without a cache.")

_SOFT_DELETE = range(7 * 86400, 90 * 86400 + 1)
_BANNED = ("temp-dir", "foreground", "log-file", "log-format", "key-file", "token-url", "reuse-token-from-url")
_DISCARDED = ("o", "cache-dir", "config-file", "prometheus-port", "kernel-params-file")
"""The driver mounts without these, and tells only its own log."""


def check(plan: Draft) -> Iterator[Finding]:
    for key, volume in plan.volumes.items():
        if volume.spec.kind == "bucket":
            yield from _options(("volumes", key), volume)
            yield from _soft_delete(("volumes", key), volume)


def _soft_delete(path: KeyPath, volume: VolumePlan) -> Iterator[Finding]:
    spec, at, seconds = volume.spec, (*path, "softDelete"), volume.soft_delete
    if spec.soft_delete is not None and spec.existing:
        yield VOLUME_KEY.error(at, "gpuyard never changes a bucket that is `existing`", edit={at: None})
    elif spec.soft_delete is not None and patched_soft_delete(spec) is not None:
        yield VOLUME_KEY.error(at, "this bucket's patch sets soft delete too", "or remove it there", {at: None})
    elif seconds and seconds not in _SOFT_DELETE:
        message = f"Google's soft delete is off, or lasts from 7d to 90d, not {duration(seconds)}"
        if spec.soft_delete is None:
            yield BAD_VALUE.error((*path, "patch"), message, "remove softDeletePolicy, and use the key softDelete")
        else:
            yield BAD_VALUE.error(at, message, "or 0s for off", {at: "7d" if seconds < _SOFT_DELETE[0] else "90d"})


def _options(path: KeyPath, volume: VolumePlan) -> Iterator[Finding]:
    at, options = (*path, "mountOptions"), volume.spec.mount_options
    names = [option_name(option) for option in options]
    if discarded := [name for name in names if name in _DISCARDED]:
        rest = [option for option in options if option_name(option) not in _DISCARDED]
        yield OPTION.warning(at, f"the FUSE driver ignores {listing(discarded, 'and')}", edit={at: rest or None})
    if any(not each.partition("=")[2].isdecimal() for each in options if option_name(each) == "read_ahead_kb"):
        rest = [option for option in options if option_name(option) != "read_ahead_kb"]
        yield OPTION.error(at, "read_ahead_kb takes a whole number", edit={at: [*rest, "read_ahead_kb=1024"]})
    if banned := [name for name in names if name in _BANNED]:
        rest = [option for option in options if option_name(option) not in _BANNED]
        yield OPTION.error(at, f"the driver does not allow {listing(banned)}", edit={at: rest or None})
    elif "file-cache:enable-parallel-downloads:true" in options and "file-cache:max-size-mb" not in names:
        message = "parallel downloads without a file cache stop the pod from starting"
        yield OPTION.error(at, message, edit={at: [*options, "file-cache:max-size-mb:-1"]})
