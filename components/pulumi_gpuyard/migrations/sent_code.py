"""Recognises the small code that an earlier release sent, though a swap file or a credential has come or gone since."""

import base64
import hashlib
import io
import os
import tarfile
from dataclasses import replace
from pathlib import Path

from gpuyard.stack.manifests.code import ARCHIVE
from gpuyard.stack.model.state import Resource
from gpuyard.stack.source.clutter import clutter_in
from gpuyard.stack.source.code import Code
from gpuyard.stack.source.private_files import credential


def as_sent(code_map: Resource, then: Code, now: Code) -> Code | None:
    """Returns the code in a deployed ConfigMap, or None if the user has edited it.

    `then` is what that release would send today, and `now` what this one does.
    """
    if not isinstance(packed := code_map.inputs.get("binaryData", {}).get(ARCHIVE), str):
        return None
    digest, sent = hashlib.sha256(), dict[str, bytes]()
    with tarfile.open(fileobj=io.BytesIO(base64.b64decode(packed))) as tar:
        for entry in tar:
            file = tar.extractfile(entry) if entry.isfile() else None
            content = sent[entry.name] = file.read() if file else os.fsencode(entry.linkname)
            digest.update(repr((entry.name, entry.mode if file else None, len(content))).encode() + content)
    for name in sent.keys() | then.sizes.keys():
        path = then.folder / name
        if name in now.sizes and (name not in sent or sent[name] != _content(path)):
            return None
        if not os.path.lexists(path) and not clutter_in(name, ()) and not credential([str(path)], sent[name]):
            return None
    return replace(then, digest=digest.hexdigest(), sizes={name: len(each) for name, each in sent.items()}, large=False)


def _content(path: Path) -> bytes:
    return os.fsencode(os.readlink(path)) if path.is_symlink() else path.read_bytes()
