"""The class and access mode that a claim gets on GKE, and what a claim that exists keeps."""

from dataclasses import replace

import pulumi
import pytest

from gpuyard.base.errors import GpuyardError
from gpuyard.lifecycle.review.steps import state_of, steps_between
from gpuyard.plan.cost import estimate
from gpuyard.plan.helper_job import helper_job
from gpuyard.stack.model.retention import CLAIM as CLAIM_TYPE
from gpuyard.stack.model.state import StackState
from pulumi_gpuyard import storage
from pulumi_gpuyard.base.lookups import NoLookups
from tests.check.cases import AUTOPILOT, SHARE, P, V
from tests.check.cases.google import CLAIM, G4, IOWA, KEY
from tests.program.test_resources import all_of, registered
from tests.program.test_typed import cluster, inputs_of, job, pool
from tests.support import BASE, checked, edited

PREMIUM = CLAIM | {V + "storageClass": "premium-rwo"}
DYNAMIC = CLAIM | {V + "storageClass": "dynamic-rwo"}
KEPT = {V + "onDestroy": None}


def claim_and_classes(edits):
    resources = registered(edited(BASE, edits))
    classes = {name: each["inputs"] for name, each in all_of(resources, "StorageClass").items()}
    return all_of(resources, "PersistentVolumeClaim")["data"]["inputs"]["spec"], classes


@pytest.fixture
def deploy(monkeypatch):
    """Has the state hold a claim with these fields, and returns the warnings that follow."""

    def deploy(**fields):
        resources = state_of(registered(edited(BASE, CLAIM))).resources
        claims = [each for each in resources if each.token == CLAIM_TYPE]
        held = [replace(each, outputs={**each.inputs, "spec": each.inputs["spec"] | fields}) for each in claims]
        monkeypatch.setattr(NoLookups, "state", StackState(tuple(held)))
        monkeypatch.setattr(pulumi.log, "warn", (warnings := []).append)
        return warnings

    return deploy


@pytest.mark.parametrize(
    ("edits", "name", "mode"),
    [
        (CLAIM, None, "ReadWriteOnce"),
        (PREMIUM, "premium-rwo", "ReadWriteOnce"),
        (CLAIM | {V + "storageClass": "nfs"}, "nfs", "ReadWriteMany"),
    ],
)
def test_the_access_mode_follows_the_class(edits, name, mode):
    spec, classes = claim_and_classes(edits)
    assert (spec.get("storageClassName"), spec["accessModes"], classes) == (name, [mode], {})


@pytest.mark.parametrize(
    ("edits", "parameters"),
    [
        (G4, {"type": "hyperdisk-balanced"}),
        (G4 | {"cluster.kind": "autopilot"}, {"type": "hyperdisk-balanced", "use-allowed-disk-topology": "true"}),
        (KEY, {"type": "pd-balanced", "disk-encryption-kms-key": KEY["cluster.kmsKey"]}),
        (KEY | PREMIUM, {"type": "pd-ssd", "disk-encryption-kms-key": KEY["cluster.kmsKey"]}),
    ],
)
def test_the_stack_makes_the_class_that_gke_lacks(edits, parameters):
    spec, classes = claim_and_classes(CLAIM | edits)
    made = classes[spec["storageClassName"]]
    assert (made["parameters"], "namespace" in made["metadata"]) == (parameters, False)


def test_a_hyperdisk_is_priced_as_one_and_copied_to_on_a_node_that_attaches_it():
    plans = [checked(edited(BASE, CLAIM | each)).plan() for each in (IOWA, G4)]
    prices = [next(line.idle for line in estimate(plan).lines if line.item == "volume data") for plan in plans]
    pods = [helper_job(plan, plan.volumes["data"])["spec"]["template"]["spec"] for plan in plans]
    assert prices[1].known > prices[0].known
    assert [pod.get("nodeSelector") for pod in pods] == [None, {"gpuyard.io/pool": "a100"}]


def test_a_claim_that_exists_is_not_moved_to_a_machine_that_cannot_attach_it(deploy):
    deploy(storageClassName="standard-rwo")
    with pytest.raises(GpuyardError, match="has a pd-balanced disk, which g4-standard-48 cannot attach"):
        claim_and_classes(CLAIM | G4)


def test_a_claim_that_is_kept_later_keeps_its_class(deploy):
    deploy(storageClassName="premium-rwo")
    spec, classes = claim_and_classes(PREMIUM | KEPT)
    assert (spec["storageClassName"], classes) == ("premium-rwo", {})


@pytest.mark.parametrize(
    ("edits", "disk"),
    [(CLAIM, "pd-balanced"), (PREMIUM, "pd-ssd"), (CLAIM | G4, "hyperdisk-balanced"), (DYNAMIC, "dynamic")],
)
def test_a_kept_claim_has_a_class_that_labels_its_disk_and_a_second_update_accepts_it(deploy, edits, disk):
    spec, classes = claim_and_classes(edits | KEPT)
    parameters = classes[spec["storageClassName"]]["parameters"]
    owner = checked(BASE).plan().cluster.names.owner
    assert (parameters["type"], parameters["labels"]) == (disk, f"gpuyard-owner={owner},gpuyard-volume=claim")
    deploy(storageClassName=spec["storageClassName"])
    assert claim_and_classes(edits | KEPT) == (spec, classes)


def test_the_class_stays_while_a_claim_has_it(deploy):
    name = claim_and_classes(CLAIM | G4)[0]["storageClassName"]
    warnings = deploy(storageClassName=name)
    spec, classes = claim_and_classes(CLAIM | {"workloads": {}})
    assert (spec["storageClassName"], list(classes), warnings) == (name, [name], [])


def test_the_unbound_claim_of_release_0_1_0_does_not_stop_an_update(deploy):
    warnings = deploy(storageClassName="premium-rwo", accessModes=["ReadWriteMany"])
    claim_and_classes(PREMIUM)
    assert "never gets one" in warnings[0]


def test_a_key_that_came_later_is_not_said_to_cover_the_disk(deploy):
    warnings = deploy(storageClassName="standard-rwo")
    assert claim_and_classes(CLAIM | KEY)[1] == {}
    assert "stays under Google's own key" in warnings[0]


def test_a_typed_claim_is_made_before_its_pods_so_it_must_name_its_class():
    def program(**args):
        home = cluster(location="us-central1")
        disk = storage.ClaimVolume("d", storage.ClaimVolumeArgs(cluster=home, size="9Gi", on_destroy="delete", **args))
        job(pool=pool(on=home, gpu="rtx-pro-6000"), mounts={"/d": disk})

    with pytest.raises(GpuyardError, match="storageClass: dynamic-rwo"):
        inputs_of(program)
    claim = inputs_of(lambda: program(storage_class="dynamic-rwo"))["PersistentVolumeClaim::d"]
    assert claim["spec"]["accessModes"] == ["ReadWriteOnce"]


def test_two_lustre_instances_can_share_a_node_and_an_older_one_keeps_its_name():
    lustre = SHARE | {V + "kind": "lustre", "volumes.more": {"kind": "lustre", "onDestroy": "keep"}}
    now, before = (registered(edited(BASE, lustre)) for _ in range(2))
    names = {each["inputs"]["filesystem"] for each in all_of(now, "Instance").values()}
    assert [len(name) for name in names] == [8, 8]
    for each in all_of(before, "Instance").values():
        each["inputs"]["filesystem"] = "lustrefs"
    assert list(steps_between(before, now)) == []


def test_a_fallback_on_autopilot_keeps_the_sharing():
    edits = AUTOPILOT | {P + "fallback": ["spot"], P + "sharing": {"timeSlices": 4}}
    priorities = all_of(registered(edited(BASE, edits)), "ComputeClass")["a100"]["inputs"]["spec"]["priorities"]
    sharing = {"sharingStrategy": "TIME_SHARING", "maxSharedClientsPerGPU": 4}
    assert [each["gpu"]["gpuSharing"] for each in priorities] == [sharing, sharing]
