"""The resource that stands for a stored archive of code, and deletes it when the stack no longer needs it.

Pulumi's state names `_Cleaner` by its module and class, so the old path must keep working if either moves.
"""

import json
import sys
from typing import Any

import pulumi
from pulumi import dynamic

from gpuyard.access.transfer import archives
from gpuyard.base.errors import GpuyardError


class _Cleaner(dynamic.ResourceProvider):
    """Deletes an archive when its record goes.

    The program does the uploading, so that no password has to be an input.
    """

    serialize_as_secret_always = False

    def create(self, props: dict[str, Any]) -> dynamic.CreateResult:
        return dynamic.CreateResult(json.loads(props["archive"])["address"], {"archive": props["archive"]})

    def diff(self, _id: str, _olds: dict[str, Any], _news: dict[str, Any]) -> dynamic.DiffResult:
        return dynamic.DiffResult(changes=_olds["archive"] != _news["archive"])

    def update(self, _id: str, _olds: dict[str, Any], _news: dict[str, Any]) -> dynamic.UpdateResult:
        return dynamic.UpdateResult({"archive": _news["archive"]})

    def delete(self, _id: str, _props: dict[str, Any]) -> None:
        """Removes the archive.

        A failure is only a warning, since GPUs would go on billing while it held up a destroy.
        """

        try:
            archives.remove(archives.Archive(**json.loads(_props["archive"])))
        except GpuyardError as error:
            print(
                f"warning: the old code {_id} was left behind; delete it by hand. {error}", file=sys.stderr, flush=True
            )


class CodeRecord(dynamic.Resource, module="gpuyard", name="CodeArchive"):
    def __init__(self, name: str, archive: str, opts: pulumi.ResourceOptions) -> None:
        super().__init__(_Cleaner(), name, {"archive": archive}, opts)
