"""Volumes that are deleted, kept, or have soft delete."""

from tests.check.cases import V, W
from tests.check.cases.google import CLAIM, KEY

REFUSED = [
    ({V + "delete": True}, "deleted-volume", W + "volumes"),
    ({V + "softDelete": "1d"}, "bad-value", V + "softDelete"),
    (CLAIM | {V + "storageClass": "standard-rwx"}, "storage-class", V + "storageClass"),
    (CLAIM | {V + "storageClass": "nfs", V + "onDestroy": "keep"}, "volume-key", V + "onDestroy"),
]
ACCEPTED = [
    CLAIM | {V + "onDestroy": None},
    CLAIM | KEY | {V + "storageClass": "premium-rwo"},
]
