"""What an update is told about an edit, decided from a plan and a state."""

import re
from dataclasses import replace
from functools import cache

import pytest

from gpuyard.base.units import GIB
from gpuyard.lifecycle.destroy_plan import plan_destroy
from gpuyard.lifecycle.review.dangers import dangers, new_risks, refusals
from gpuyard.lifecycle.review.steps import state_of, steps_between
from gpuyard.lifecycle.stack_file import has_moved
from gpuyard.plan.guards.guards import stack_notices
from gpuyard.platforms.gke.guards.disk_edits import disk_notices
from gpuyard.stack.model import google_types
from gpuyard.stack.model.assets import Asset
from gpuyard.stack.model.names import Names, is_owner
from gpuyard.stack.model.state import PendingOperation, Resource, StackState
from pulumi_gpuyard.program.inventory import inventory
from tests.support import BASE, checked, edited

WARNS, UPDATE, BOTH = "nothing", "update", "preview and update"
NETWORK = {"name": "vpc", "subnet": "nodes", "podRange": "a"}
ELSEWHERE = {"kind": "existing", "context": "one"}
DISK = {"kind": "claim", "size": "2Gi", "onDestroy": "delete"}
TEAM = {"teams.a": {"members": ["user:a@example.com"], "volumes": ["disk"]}}
KEPT = edited(BASE, {"volumes.disk": DISK | {"onDestroy": "keep"}})
STARTS = {
    "kept": KEPT,
    "team": edited(KEPT, TEAM),
    "scratch": {"cluster": ELSEWHERE, "volumes": {"disk": DISK}},
    "gke": edited(
        BASE,
        {
            "volumes.data.name": "kept",
            "volumes.tmp": {"kind": "bucket", "name": "tmp", "onDestroy": "delete"},
            "volumes.share": {"kind": "filestore", "name": "share", "size": "2Ti", "onDestroy": "keep"},
            "volumes.zonal": {"kind": "filestore", "tier": "zonal", "size": "2Ti", "onDestroy": "delete"},
            "volumes.fast": {"kind": "lustre", "name": "fast", "size": "18000Gi", "onDestroy": "delete"},
            "volumes.disk": {"kind": "claim", "size": "2Gi", "onDestroy": "delete"},
            "registries.ml": {"kind": "artifact-registry"},
            "registries.old": {"kind": "artifact-registry", "onDestroy": "delete"},
        },
    ),
    "given": edited(BASE, {"cluster.network": NETWORK}),
    "existing": {"cluster": ELSEWHERE, "volumes": {"disk": {"kind": "claim", "size": "2Gi"}}},
}
HISTORY = {"stays, with the ledger": WARNS}
EXISTING_TMP = {"volumes.tmp": {"kind": "bucket", "name": "tmp", "existing": True}}


@cache
def deployed(start):
    return state_of(inventory(checked(STARTS[start]).plan()))


def plan(start, edits):
    return checked(edited(STARTS[start], edits)).plan()


def assert_notices(after, state, expected):
    notices = list(stack_notices(after, state))
    assert [each.stops for each in notices] == list(expected.values()), notices
    for notice, pattern in zip(notices, expected, strict=True):
        assert re.search(pattern, notice.text, re.DOTALL), notice.text


@pytest.mark.parametrize(
    ("start", "edits", "expected"),
    [
        *((start, {}, {}) for start in STARTS),
        ("gke", {"cluster.labels": {"a": "b"}, "volumes.share.size": "3Ti", "volumes.zonal.size": "1Ti"}, {}),
        ("gke", {"volumes.data": {"kind": "bucket", "name": "kept", "existing": True}}, {}),
        ("gke", {"volumes.tmp": None}, {"bucket tmp .* would delete it.*`name: tmp`.*`delete: true`": BOTH}),
        ("gke", {"volumes.tmp.name": "other"}, {"bucket tmp .* would delete it": BOTH}),
        ("gke", {"volumes.disk": None, "volumes.renamed": DISK}, {"claim disk .* would delete it.*name: disk": BOTH}),
        ("gke", {"volumes.disk": None, "volumes.renamed": DISK | {"name": "disk"}}, {}),
        ("gke", {"volumes.tmp.delete": True, "volumes.share.delete": True, "volumes.disk.delete": True}, {}),
        ("gke", {"volumes.tmp.delete": True, "volumes.tmp.name": "other"}, {"bucket tmp .* would delete it": BOTH}),
        ("gke", {"volumes.disk.delete": True, "cluster.namespace": "other"}, {}),
        ("gke", {"registries.ml": None}, {"repository ml .* it stays": WARNS}),
        ("gke", {"registries.old": None}, {"repository old .* would delete it.*kept -s dev --delete old": BOTH}),
        ("gke", {"registries.old.name": "new"}, {"repository old .* would delete it": BOTH}),
        ("kept", {"volumes.disk": None}, {"claim disk .* it stays": WARNS}),
        ("kept", {"cluster.namespace": "other"}, {"cannot move.* with its data, run gpuyard down": BOTH}),
        (
            "kept",
            {"cluster.namespace": "other", "volumes.disk.name": "new"},
            {"it stays": WARNS, "would delete the namespace dev-.* the claim disk": BOTH},
        ),
        ("kept", {"cluster.namespace": "other", "cluster.name": "other"}, {"keeps .*the claim disk": UPDATE}),
        ("kept", TEAM, {"claim disk is in dev-.*put the `teams` section back": BOTH}),
        ("team", {"teams": {"b": TEAM["teams.a"]}}, {"claim disk is in dev-.*-a.*`teams` section back": BOTH}),
        ("team", {"teams": None}, {**HISTORY, "claim disk is in dev-.*-a.*`teams` section back": BOTH}),
        (
            "team",
            {"teams": None, "volumes.disk": None},
            {**HISTORY, "it stays": WARNS, "would delete the namespace": BOTH},
        ),
        ("team", {"teams": None, "volumes.disk.delete": True}, HISTORY),
        ("scratch", {"cluster.namespace": "team"}, {"claim disk is in dev-.*`delete: true` on volumes.disk": BOTH}),
        ("scratch", {"cluster.namespace": "team", "volumes.disk.delete": True}, {}),
        ("gke", {"volumes.share": None}, {"it stays, with its data.*gpuyard kept -s dev": WARNS}),
        ("gke", {"volumes.tmp.kind": "filestore"}, {"The bucket tmp is no longer .* would delete it": BOTH}),
        ("gke", EXISTING_TMP | {"registries.tmp": {"kind": "artifact-registry"}}, {"would delete it": BOTH}),
        ("gke", {"volumes.share.size": "1Ti"}, {r"cannot shrink to 1Ti\. Set volumes.share.size to 2Ti": BOTH}),
        ("gke", {"volumes.fast.size": None}, {"has 18000Gi, and cannot shrink to 9000Gi": BOTH}),
        ("gke", {"volumes.disk.size": "1500M"}, {"claim disk has 2Gi, and cannot shrink": BOTH}),
        ("gke", {"volumes.zonal.size": "10Ti"}, {"cannot leave its range": BOTH}),
        ("gke", {"volumes.fast.tier": "mbps-500"}, {"Set volumes.fast.tier to mbps-1000": BOTH}),
        ("gke", {"volumes.share.zone": "europe-west4-c"}, {"zone to europe-west4-a, or remove it": BOTH}),
        ("gke", {"volumes.share.ipRange": "10.9.0.0/29"}, {"Set volumes.share.ipRange to 10.2": BOTH}),
        ("gke", {"cluster.namespace": "other"}, {"claim disk .* cannot move.*`onDestroy: keep` before": BOTH}),
        (
            "gke",
            {"cluster.name": "other", "volumes.fast.size": None},
            {"cluster.name was dev-.* DELETES .*bucket tmp.* keeps .*filestore share.* reuses": UPDATE},
        ),
        (
            "gke",
            {"cluster.location": "us-central1"},
            {
                "cluster.location was europe-west4": UPDATE,
                "bucket kept stays in europe-west4": WARNS,
                "filestore share stays in europe-west4-a": WARNS,
                "repository ml is in europe-west4.* give registries.ml another `name`": BOTH,
            },
        ),
        ("gke", {"cluster.network": NETWORK}, {"network.name was": UPDATE, "cannot be reached from vpc": BOTH}),
        ("gke", {"gcp:project": "other-project"}, {"will NOT have.*kept -s dev --project my-project": UPDATE}),
        ("given", {"cluster.network.podRange": "b"}, {"podRange was a, and is now b": UPDATE}),
        ("given", {"cluster.network.serviceRange": "b"}, {"serviceRange was unset, and is now b": UPDATE}),
        ("given", {"cluster.network.name": "projects/my-project/global/networks/vpc"}, {}),
        (
            "given",
            {"cluster": ELSEWHERE, **dict.fromkeys(("gcp:project", "pools", "volumes", "workloads"))},
            {"kind was standard, and is now existing.*--project my-project": UPDATE},
        ),
        ("existing", {"cluster.context": "two"}, {"context was one.*claim disk.*--context one.*new name": UPDATE}),
        ("existing", BASE, {"kind was existing, and is now standard.*--context one$": UPDATE}),
        ("existing", {"cluster.namespace": "team"}, {"claim disk is in dev-.*put cluster.namespace back": BOTH}),
    ],
)
def test_an_edit(start, edits, expected):
    assert_notices(plan(start, edits), deployed(start), expected)


def test_what_a_killed_update_had_begun_to_create_is_held():
    begun = tuple(PendingOperation(each, creating=True) for each in deployed("gke").of_type(google_types.BUCKET))
    assert_notices(plan("gke", EXISTING_TMP), StackState(pending=begun).held(), {"would delete it": BOTH})


def test_a_stack_that_failed_before_its_cluster_cannot_change_project_either():
    early = StackState(tuple(deployed("gke").of_type(google_types.FILESTORE)))
    assert_notices(plan("gke", {"gcp:project": "other-project"}), early, {"gcp:project was my-project": UPDATE})


def test_a_program_s_own_cluster_and_bucket_are_not_the_stack_s():
    own = (
        Resource(f"urn:pulumi:dev::tests::gpuyard:index:GpuStack${token}::cluster", inputs={"name": "mine"})
        for token in (google_types.CLUSTER, google_types.BUCKET)
    )
    assert_notices(plan("gke", {}), StackState((*own, *deployed("gke").resources)), {})


def test_an_encrypted_network_is_not_taken_for_another():
    secret = {"network": {"ciphertext": "v1:x"}}
    hidden = (replace(each, inputs={**each.inputs, **secret}) for each in deployed("given").resources)
    assert_notices(plan("given", {}), StackState(tuple(hidden)), {})


def test_diff_says_that_delete_deletes_what_is_kept_too_and_only_once():
    before, after = plan("gke", {}), plan("gke", {"volumes.share.delete": True})
    steps = steps_between(inventory(before), inventory(after))
    assert dangers(steps, after) == new_risks(before, after) == ["Deletes the filestore `share` and all its data."]
    assert new_risks(after, after) == []


def test_destroy_does_not_keep_in_silence_what_the_file_says_to_delete():
    (conflict,) = plan_destroy(deployed("gke"), plan("gke", {"volumes.share.delete": True})).conflicts
    assert "volumes.share says to delete it" in str(conflict)
    assert plan_destroy(deployed("gke"), plan("gke", {"volumes.tmp.delete": True})).conflicts == ()


@pytest.mark.parametrize(
    ("edits", "disk", "words"),
    [
        ({}, {}, None),
        ({"volumes.disk.size": "1500Mi"}, {}, None),
        ({"volumes.disk.size": "1Gi"}, {}, "Set volumes.disk.size to 2Gi"),
        ({"volumes.disk.storageClass": "premium-rwo"}, {}, "Set volumes.disk.storageClass to standard-rwo"),
        ({}, {"location": "us-central1-a"}, "put cluster.location back"),
        ({}, {"location": "europe-west4-c"}, "set pools.a100.zones to europe-west4-c"),
        ({"pools.a100": {"gpu": "l4", "zones": ["europe-west4-a"]}}, {"tier": "hyperdisk-balanced"}, "cannot attach"),
    ],
)
def test_a_kept_disk_is_taken_back_only_if_its_pods_can_use_it(edits, disk, words):
    mounted = {"workloads.train.nodes": 1, "workloads.train.volumes": ["disk"], "pools.a100.zones": ["europe-west4-a"]}
    after = plan("kept", mounted | edits)
    found = Asset("claim", "disk", "europe-west4-a", size=2 * GIB, tier="pd-balanced", disk="pvc-1")
    notices = list(disk_notices(after, after.volumes["disk"], [replace(found, **disk)]))
    assert [(each.stops, words in each.text) for each in notices] == [(BOTH, True)] * bool(words)
    (twins,) = disk_notices(after, after.volumes["disk"], [found, replace(found, disk="pvc-2")])
    assert "several kept disks: pvc-1 and pvc-2" in twins.text


def test_diff_shows_the_refusals():
    assert "would delete it and its data" in refusals(plan("gke", {"volumes.tmp": None}), deployed("gke"))[0]
    (shrunk,) = refusals(plan("gke", {"volumes.share.size": "1Ti"}), deployed("gke"))
    assert shrunk.startswith("Refused by `pulumi up`: `The filestore share has 2Ti, and cannot shrink")
    (moved,) = refusals(plan("existing", {"cluster.context": "two"}), deployed("existing"))
    assert "gpuyard down" in moved
    assert refusals(plan("gke", {"volumes.share.size": "3Ti"}), deployed("gke")) == []


@pytest.mark.parametrize(
    ("made_by", "scopes", "ours"),
    [
        (("g", "p", "my-dev"), (), True),
        (("g", "p", "my-dev/eu-west"), (), True),
        (("g", "p", "my-dev/a-name-that-is-cut-short"), (), False),
        (("g", "p", "my-dev/a-name-that-is-cut-short"), ("a-name-that-is-cut-short",), True),
        (("g", "p", "my-dev-eu"), (), False),
        (("g", "other", "my-dev"), (), False),
        (("other", "p", "my-dev"), (), False),
    ],
)
def test_whose_label_it_is(made_by, scopes, ours):
    assert is_owner(Names(*made_by).owner, "g", "p", "my-dev", scopes) == ours


def test_a_bucket_that_pulumi_cannot_empty_is_not_promised_to_go():
    imported = (
        replace(each, outputs={"forceDestroy": False}) if each.name == "tmp" else each
        for each in deployed("gke").resources
    )
    state = StackState(tuple(imported))
    assert_notices(plan("gke", {}), state, {})
    assert (
        "could not empty the bucket tmp" in next(stack_notices(plan("gke", {"volumes.tmp.delete": True}), state)).text
    )
    assert ["could not empty" in str(each) for each in plan_destroy(state, plan("gke", {})).conflicts] == [True]


def test_diff_knows_that_a_kept_lustre_s_peering_outlasts_its_entry():
    def deleted(on_destroy):
        with_it = plan("given", {"cluster.network": None, "volumes.fast": {"kind": "lustre", "onDestroy": on_destroy}})
        steps = steps_between(inventory(with_it), inventory(plan("given", {"cluster.network": None})))
        return {step.token for step in steps if step.op == "delete"} & {google_types.PEERING, google_types.ADDRESS}

    assert (len(deleted("keep")), len(deleted("delete"))) == (0, 2)


@pytest.mark.parametrize(
    ("start", "edits"), [("given", {"cluster.network.podRange": "b"}), ("existing", {"cluster.context": "two"})]
)
def test_down_agrees_with_up_on_what_a_move_is(start, edits):
    assert (has_moved(plan(start, edits), deployed(start)), has_moved(plan(start, {}), deployed(start))) == (
        True,
        False,
    )


@pytest.mark.parametrize(("before", "after"), [("helm", "addon"), ("addon", "helm")])
def test_kuberay_cannot_change_how_it_is_installed_on_a_live_cluster(before, after):
    old, new = (
        checked(
            edited(
                BASE,
                {
                    "workloads.train.kind": "ray-job",
                    "workloads.train.image": "rayproject/ray:2.53.0",
                    "operators.kuberay.install": each,
                },
            )
        ).plan()
        for each in (before, after)
    )
    state = state_of(inventory(old))
    assert_notices(new, state, {f"kuberay.install was {before}, and is now {after}.*gpuyard down": UPDATE})
    assert_notices(old, state, {})
