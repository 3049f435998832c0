"""Soft delete, `delete: true`, and the name of another cloud's bucket."""

import pytest

from gpuyard.base.keys import dotted
from gpuyard.plan.cost import estimate
from tests.program.test_resources import all_of, registered
from tests.support import BASE, checked, edited

V, WEEK = "volumes.data.", 7 * 86400
PATCH = V + "patch.softDeletePolicy.retentionDurationSeconds"
OLD = {"volumes.old": {"kind": "bucket", "name": "old", "delete": True}}


@pytest.mark.parametrize(
    ("edits", "seconds", "only_when_new"),
    [
        ({}, 0, True),
        ({V + "profile": "checkpoints"}, 0, True),
        ({V + "profile": "training"}, WEEK, True),
        ({V + "readOnly": True}, WEEK, True),
        ({V + "readOnly": True, V + "onDestroy": "delete"}, 0, True),
        ({V + "softDelete": "90d"}, 90 * 86400, False),
        *(({V + "softDelete": off, V + "readOnly": True}, 0, False) for off in (0, "0s", "0d", "off", False)),
        ({PATCH: WEEK}, WEEK, False),
    ],
)
def test_a_bucket_s_soft_delete(edits, seconds, only_when_new):
    (bucket,) = all_of(registered(edited(BASE, edits)), "Bucket").values()
    assert bucket["inputs"]["softDeletePolicy"] == {"retentionDurationSeconds": seconds}
    assert ("softDeletePolicy" in bucket["ignoreChanges"]) == only_when_new


def test_a_new_bucket_for_code_has_no_soft_delete(tmp_path):
    (tmp_path / "main.py").write_text("")
    edits = {"workloads.train.start": "manual", "workloads.train.code": str(tmp_path), V + "readOnly": True}
    buckets = all_of(registered(edited(BASE, edits)), "Bucket")
    (bucket,) = (each for name, each in buckets.items() if "gpuyard-runs" in name)
    assert bucket["inputs"]["softDeletePolicy"] == {"retentionDurationSeconds": 0}
    assert "softDeletePolicy" in bucket["ignoreChanges"]


@pytest.mark.parametrize(
    ("edits", "path", "words"),
    [
        ({V + "softDelete": "6d"}, V + "softDelete", "from 7d to 90d, not 6d"),
        ({V + "softDelete": "91d"}, V + "softDelete", "softDelete: 90d"),
        ({V + "softDelete": 7}, V + "softDelete", "with a unit"),
        ({PATCH: 60}, V + "patch", "from 7d to 90d"),
        ({PATCH: WEEK, V + "softDelete": "8d"}, V + "softDelete", "patch sets soft delete too"),
        ({V + "softDelete": "7d", V + "existing": True, V + "name": "theirs"}, V + "softDelete", "never changes"),
        ({V + "softDelete": "7d", V + "kind": "filestore", V + "onDestroy": "keep"}, V + "softDelete", "for a bucket"),
        ({V + "delete": True}, "workloads.train.volumes", "volumes.data, which has `delete: true`"),
        (OLD | {"volumes.old.existing": True}, "volumes.old.delete", "never deletes what it did not create"),
        (OLD | {V + "name": "old"}, V + "name", "has `delete: true`"),
        (OLD | {V + "name": "old", V + "existing": True}, V + "name", "has `delete: true`"),
        (OLD | {"teams.a": {"members": ["user:a@example.com"], "volumes": ["old"]}}, "teams.a.volumes", "delete: true"),
        (
            OLD | {"volumes.fast": {"kind": "filestore", "onDestroy": "keep", "copyFrom": "gs://old/a"}},
            "volumes.fast.copyFrom",
            "has `delete: true`",
        ),
        (
            {"volumes.nfs": {"kind": "claim", "size": "1Gi", "storageClass": "nfs"}},
            "volumes.nfs.onDestroy",
            "only a disk outlives",
        ),
        *(
            ({V + "name": name, V + "existing": True}, V + "name", "only Google's buckets can be mounted")
            for name in ("s3://our-chat-data", "r2://data", "https://a.blob.core.windows.net/data")
        ),
    ],
)
def test_a_refusal(edits, path, words):
    (error,) = (each for each in checked(edited(BASE, edits)).findings if each.severity == "error")
    assert (dotted(error.path), words in str(error)) == (path, True), error


def test_a_deleted_volume_is_neither_made_nor_priced():
    sections = edited(BASE, {"volumes.old": {"kind": "filestore", "delete": True}})
    assert registered(sections) == registered(BASE)
    assert estimate(checked(sections).plan()).lines == estimate(checked(BASE).plan()).lines
