"""A claim's disk on the stack's own cluster, `delete: true` and soft delete, under the real engine and provider."""

import pytest

from gpuyard.stack.model import google_types
from tests.current_pulumi import use_current_pulumi
from tests.sandbox.test_data_edits import BUCKET, DOOMED, GKE, HOME, claims, delete, down, left, put_file, refused, up
from tests.support import edited, until

pytestmark = pytest.mark.e2e

DISK = {"kind": "claim", "size": "10Gi"}


def disks(stack):
    return {id_ for id_, each in dict(stack.box.google.records).items() if each.token == google_types.DISK}


def mounted(stack, count):
    """The disk of each claim, once there are this many and all are bound."""
    kube = stack.box.cluster.kube
    until(lambda: [each["status"]["phase"] for each in claims(stack)] == ["Bound"] * count)
    volumes = {each["metadata"]["name"]: each["spec"]["volumeName"] for each in claims(stack)}
    return {key: kube.get("persistentvolumes", name)["spec"]["csi"]["volumeHandle"] for key, name in volumes.items()}


def soft_delete(stack, name):
    return int(stack.box.google.records[name].body["softDeletePolicy"]["retentionDurationSeconds"])


def test_a_disk_outlives_a_destroy_is_taken_back_and_is_deleted_only_when_asked(sandboxed):
    stack = sandboxed(sections := GKE | {"volumes": {"home": DISK, "late": DISK | DOOMED, "tmp": DISK | DOOMED}})
    up(stack)
    first = mounted(stack, 3)
    refused(stack, edited(sections, {"volumes.tmp": None, "volumes.temp": DISK | DOOMED}), "add `name: tmp`")
    up(stack, sections := edited(sections, {"volumes.late": DISK, "volumes.tmp.delete": True}))
    until(lambda: disks(stack) == {first["home"], first["late"]})
    refused(stack, moved := edited(sections, {"cluster.namespace": "other"}), "with its data, run gpuyard down")
    assert stack.json("kept")["kept"] == []
    stack.destroy()
    items = [(each["kind"], each["name"], each["perMonth"]) for each in stack.json("kept")["kept"]]
    assert sorted(items) == [("claim", "home", 1.0), ("claim", "late", 1.0)]

    assert "Taking back the disk" in up(stack, edited(moved, {"volumes.late": None}))
    assert (mounted(stack, 1), stack.changes()) == ({"home": first["home"]}, [])
    said = up(stack, edited(moved, {"volumes.home.delete": True, "volumes.late.delete": True}))
    assert ("DELETES the claim home" in said, "DELETES the claim late" in said) == (True, True)
    until(lambda: not disks(stack))
    assert stack.changes() == []


@pytest.mark.long
@pytest.mark.parametrize("current", [False, True])
def test_a_claim_that_left_the_file_stays_until_it_is_deleted_and_a_stranger_s_disk_always(sandboxed, current):
    stack = sandboxed(sections := GKE | {"volumes": {"home": DISK, "more": DISK}})
    if current:
        use_current_pulumi(stack.copy)
    up(stack)
    first, records = mounted(stack, 2), stack.box.google.records
    assert "it stays, with its data" in up(stack, GKE)
    refused(stack, edited(GKE, {"cluster.namespace": "other"}), "would delete the namespace .* the claim home")
    up(stack, sections := edited(sections, {"volumes.more": None}))
    assert (mounted(stack, 2), stack.changes()) == (first, [])
    delete(stack, "more")
    until(lambda: disks(stack) == {first["home"]})
    down(stack)
    refused(stack, edited(sections, {"volumes.home.size": "5Gi"}), "Set volumes.home.size to 10Gi")
    assert "comes back with 10Gi" in up(stack, edited(sections, {"volumes.home.size": "20Gi"}))
    assert (mounted(stack, 1), stack.changes()) == (
        {"home": first["home"]},
        [("update", "PersistentVolumeClaim", "home")],
    )
    down(stack)
    records[first["home"]].body["labels"]["gpuyard-owner"] = "someone-else"
    assert stack.json("kept")["kept"] == []
    up(stack, edited(sections, {"volumes.home.delete": True}))
    up(stack, sections)
    assert mounted(stack, 1)["home"] != first["home"]
    down(stack)
    delete(stack, "home")
    assert disks(stack) == {first["home"]}


@pytest.mark.long
@pytest.mark.parametrize("current", [False, True])
def test_soft_delete_is_chosen_once_and_delete_deletes_what_is_kept(sandboxed, current):
    job = {"kind": "job", "image": "x", "command": "true", "gpus": 0, "volumes": ["data", "home"]}
    volumes = {"data": BUCKET, "home": HOME, "tmp": {"kind": "bucket", "name": "tmp"} | DOOMED}
    stack = sandboxed(sections := GKE | {"volumes": volumes, "workloads": {"job": job}})
    if current:
        use_current_pulumi(stack.copy)
    up(stack)
    assert (soft_delete(stack, "precious"), stack.changes()) == (0, [])
    up(stack, edited(sections, {"volumes.data.softDelete": "8d"}))
    up(stack, sections)
    down(stack)
    up(stack)
    assert (soft_delete(stack, "precious"), stack.changes()) == (8 * 86400, [])
    up(stack, edited(sections, {"volumes.data.softDelete": "0s"}))
    assert soft_delete(stack, "precious") == 0

    file = put_file(stack)
    stack.write(edited(sections, {"workloads": None} | {f"volumes.{key}.delete": True for key in volumes}))
    assert "DELETES the bucket precious" in stack.pulumi("preview").stdout
    assert file.exists()
    up(stack)
    assert ({"Bucket", "Instance"} & set(left(stack)), stack.changes()) == (set(), [])
    assert "DELETES" not in up(stack)
    down(stack)
    assert left(stack) == []
