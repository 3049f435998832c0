"""No team holds more than its share, with the real API server, Kueue and KubeRay. One sandbox serves all of these."""

import pytest

from gpuyard.access.transfer.helper import _beside_its_user, helper_pod
from gpuyard.clients.kube import KubeError, label, name_of, url
from gpuyard.plan.helper_job import helper_job, relay_job
from gpuyard.stack.resolve.teams import team_view
from tests.sandbox.team_world import (
    APART,
    GPU,
    REQUIRED,
    SPREAD,
    about,
    deployed,
    job,
    make,
    on_nodes,
    pod,
    ray_job,
    refusal,
)
from tests.support import edited, until

pytestmark = [pytest.mark.e2e, pytest.mark.xdist_group(__name__)]
FINALIZER = {"finalizers": ["example.com/for-ever"]}


@pytest.fixture(scope="module")
def standing(tmp_path_factory):
    with deployed(tmp_path_factory.mktemp("limits")) as world:
        yield world


@pytest.fixture
def world(standing):
    yield standing
    standing.clear()
    assert not standing.box.cluster.failure


def test_a_ray_cluster_cannot_outlive_its_job(world):
    ann, workers = world.ann, pod(8, "h100")
    keep = {"onSuccess": {"policy": "DeleteNone"}, "onFailure": {"policy": "DeleteNone"}}
    for lingering in ({"ttlSecondsAfterFinished": 86400}, {"deletionStrategy": keep}):
        assert "goes when its job ends" in refusal(ann, ray_job(workers, "a.h100", **lingering))
        assert "goes when its job ends" in refusal(ann, ray_job(pod(), **lingering))
    assert "shutdownAfterJobFinishes" in refusal(ann, ray_job(workers, "a.h100", shutdownAfterJobFinishes=False))
    assert "InteractiveMode" in refusal(ann, ray_job(workers, "a.h100", submissionMode="InteractiveMode"))


@pytest.mark.long
def test_a_ray_job_that_has_ended_gives_its_node_to_the_next(world):
    first, second = (make(world.ann, ray_job(pod(8, "h100"), "a.h100", submissionMode="HTTPMode")) for _ in "12")
    until(lambda: world.held(world.a)["h100", GPU] == 8 and world.is_waiting(world.a, second))
    world.box.gateway.finished_ray_jobs.add(world.kube.get("rayjobs", first, world.a)["status"]["jobId"])
    until(lambda: {label(each, "ray.io/cluster")[: len(second)] for each in world.pods(world.a)} == {second})
    until(lambda: world.held(world.a)["h100", GPU] == 8)


def test_a_worker_group_has_no_more_pods_than_kueue_counts(world):
    ann, workers = world.ann, pod(8, "h100")
    for group in ({"minReplicas": 3, "maxReplicas": 3}, {"replicas": 65536, "maxReplicas": 65536, "numOfHosts": 65536}):
        assert "minReplicas" in refusal(ann, ray_job(workers, "a.h100", group=group))
    name = make(ann, ray_job(workers, "a.h100", group={"numOfHosts": 3}))
    until(lambda: world.is_waiting(world.a, name))
    assert not world.pods(world.a)


def test_a_pod_without_gpus_stays_off_the_gpu_pools(world):
    node = name_of(world.kube.list("nodes", labelSelector="pool=h100")[0])
    others = {"podAffinity": {REQUIRED: [{"topologyKey": "kubernetes.io/hostname", "namespaceSelector": {}}]}}
    for said, template in (
        ("stays off the GPU pools", pod(pool="h100")),
        ("stays off the GPU pools", pod(pool="a100", main={"resources": {"limits": {GPU: 0}}})),
        # These need no toleration, where GPU nodes have no taint.
        ("stays off the GPU pools", pod(nodeSelector={"pool": "h100"})),
        ("stays off the GPU pools", pod(nodeSelector={"cloud.google.com/gke-nodepool": "h100"})),
        ("stays off the GPU pools", pod(affinity=on_nodes("pool", "In", "h100"))),
        ("stays off the GPU pools", pod(affinity=on_nodes("pool", "Exists"))),
        ("stays off the GPU pools", pod(tolerations=[{"operator": "Exists"}])),
        ("stays off the GPU pools", pod(tolerations=[{"key": GPU, "operator": "Exists"}])),
        ("by its name", pod(nodeName=node)),
        ("by its name", pod(affinity=on_nodes("metadata.name", "In", node, by="matchFields"))),
        ("another team's pods", pod(affinity=others)),
    ):
        assert said in refusal(world.bob, job(template)), template
        assert said in refusal(world.ann, ray_job(pod(8, "h100"), "a.h100", head=template)), template
    assert "queue for CPUs" in refusal(world.ann, job(pod(pool="h100"), "a.h100"))
    assert "stays off" in refusal(world.bob, job(pod(pool="h100"), "gpuyard-helpers"))
    assert "stays off" in refusal(world.bob, job(pod(pool="h100"), "gpuyard-runs", {"name": "gpuyard-runs"}))
    assert refusal(world.bob, job(pod(nodeSelector={"kubernetes.io/os": "linux"}))) == ""
    said = world.bob.gpuyard("submit", "prepare", "--set", "pool=h100").stderr
    assert "has no GPU, so it would hold nodes of h100 outside the quota of b" in said


def test_one_gpu_does_not_take_a_whole_node(world):
    node = name_of(world.kube.list("nodes", labelSelector="pool=h100")[0])
    large = {"name": "first", "image": "x", "resources": {"requests": {"cpu": "150"}}}
    share = "20 CPUs, 100Gi of memory for each of its GPUs"
    for said, template in (
        (share, pod(1, "h100", {"cpu": "21"})),
        (share, pod(2, "h100", {"memory": "201Gi"})),
        (share, pod(1, "h100", main={"resources": {"limits": {GPU: 1, "cpu": "150"}}})),
        (share, pod(1, "h100", initContainers=[large])),
        (share, pod(1, "h100", initContainers=[large | {"restartPolicy": "Always"}])),
        ("only in its containers", pod(1, "h100", resources={"requests": {"cpu": "150"}})),
        ("mounts buckets", pod(1, "h100") | {"metadata": {"annotations": {"gke-gcsfuse/cpu-request": "150"}}}),
        ("no other pod off", pod(1, "h100", main={"ports": [{"containerPort": 80, "hostPort": 80}]})),
        ("no other pod off", pod(1, "h100", affinity=APART)),
        ("no other pod off", pod(1, "h100", topologySpreadConstraints=SPREAD)),
        ("a single node", pod(1, "h100", affinity=on_nodes("kubernetes.io/hostname", "NotIn", node))),
        ("by its name", pod(1, "h100", affinity=on_nodes("metadata.name", "NotIn", node, by="matchFields"))),
    ):
        assert said in refusal(world.ann, job(template, "a.h100")), template
    for template in (pod(2, "h100", {"cpu": "40", "memory": "200Gi"}), pod(8, "h100", {"cpu": "160"}, affinity=APART)):
        assert refusal(world.ann, job(template, "a.h100")) == ""
    assert share in world.ann.gpuyard("submit", "train", "--set", "cpu=150").stderr


def test_a_template_that_is_larger_than_its_gpus_runs_as_often_as_the_team_s_nodes_hold_it(world):
    _, second = world.bob.submit("wide", "--sweep", "N=1,2")
    until(lambda: world.held(world.b)["a100", GPU] == 1 and world.is_waiting(world.b, second))


def test_every_pod_of_a_job_counts(world):
    name = make(world.ann, job(pod(8, "h100"), "a.h100", parallelism=3, completions=3))
    until(lambda: world.is_waiting(world.a, name))
    assert "would never start" in refusal(world.ann, job(pod(asks={"cpu": "1"}), parallelism=5, completions=5))
    assert "would never start" in refusal(world.ann, job(pod(), parallelism=1000))
    head = pod(asks={"cpu": "60"})
    assert "its pods without GPUs" in refusal(world.ann, ray_job(pod(1, "h100"), "a.h100", head=head))
    assert not world.pods(world.a)


def test_pods_cannot_outlive_their_job(world):
    ann = world.ann
    name = make(ann, job(pod(8, "h100"), "a.h100"))
    ray = make(ann, ray_job(pod(8, "h100"), "a.h100"))
    until(lambda: world.held(world.a)["h100", GPU] == 8)
    for target in (f"job/{name}", f"rayjob/{ray}"):
        assert "goes with its pods" in ann.kubectl("delete", target, "--cascade=orphan", "-n", world.a).stderr
    for options in ({}, {"orphanDependents": True}):  # with no policy, Kubernetes keeps the pods
        with pytest.raises(KubeError, match="goes with its pods"):
            ann.kube.call("DELETE", url("jobs", world.a, name), options)
    assert "seconds to stop" in refusal(ann, job(pod(8, "h100", terminationGracePeriodSeconds=86400), "a.h100"))
    assert ann.kubectl("delete", f"rayjob/{ray}", f"job/{name}", "-n", world.a).returncode == 0
    until(lambda: not world.pods(world.a))


def test_nothing_that_a_member_makes_has_a_finalizer(world):
    ann, service = world.ann, {"spec": {"ports": [{"port": 80}]}}
    for body in (
        about("ConfigMap", "v1", **FINALIZER),
        about("Secret", "v1", **FINALIZER),
        about("Service", "v1", **FINALIZER) | service,
        job(pod(), metadata=FINALIZER),
        job(pod(), metadata={"finalizers": ["orphan"]}),
        job(pod() | {"metadata": FINALIZER}),
        edited(ray_job(pod()), {"metadata.finalizers": FINALIZER["finalizers"]}),
        ray_job(pod() | {"metadata": FINALIZER}),
    ):
        assert "no finalizers" in refusal(ann, body), body
    target = {"metadata": {"name": make(ann, about("ConfigMap", "v1")), "namespace": world.a}}
    with pytest.raises(KubeError, match="no finalizers"):
        ann.kube.patch("configmaps", target, {"metadata": FINALIZER})


def test_a_team_has_only_so_many_objects(world):
    quota = world.kube.get("resourcequotas", "gpuyard-team", world.b)
    bodies = {
        "configmaps": about("ConfigMap", "v1"),
        "secrets": about("Secret", "v1"),
        "services": about("Service", "v1") | {"spec": {"clusterIP": "None"}},
        "count/jobs.batch": job(pod()),
    }
    assert {key: quota["spec"]["hard"][key] for key in bodies} == dict(
        zip(bodies, ("20k", "5k", "3k", "5k"), strict=True)
    )
    assert [refusal(world.bob, body) for body in bodies.values()] == [""] * 4
    # Making that many would take minutes, so the same limits are lowered instead.
    world.kube.patch("resourcequotas", quota, {"spec": {"hard": dict.fromkeys(bodies, "0")}})
    try:
        until(lambda: all("exceeded quota" in refusal(world.bob, body) for body in bodies.values()))
    finally:
        world.kube.patch("resourcequotas", quota, {"spec": quota["spec"]})
        until(lambda: not any(refusal(world.bob, body) for body in bodies.values()))


def test_cpu_work_waits_for_its_share_and_holds_up_nothing_else(world):
    ann, view = world.ann, team_view(world.plan, "a")
    by_hand = make(ann, job(pod(asks={"cpu": "4"})))
    until(lambda: world.held(world.a)[None, "cpu"] == 4)
    (waiting,) = ann.submit("prepare")
    until(lambda: world.is_waiting(world.a, waiting))
    assert ann.phases([waiting]) == ["queued"]
    assert "would never start" in ann.gpuyard("submit", "prepare", "--set", "memory=100Gi").stderr
    assert "without GPUs share 4" in ann.gpuyard("submit", "prepare", "--set", "cpu=5").stderr

    ann.submit("ray")
    wanted = {"keeper", "head", "workers"}
    until(lambda: wanted <= {label(each, "gpuyard.io/role") for each in _running(world)})
    with helper_pod(ann.kube, relay_job(view, "server", 80), "relays", 120):
        pass
    assert ann.kubectl("delete", "job", by_hand, "-n", world.a).returncode == 0
    ann.wait([waiting], ["running"])


def test_the_queues_for_gpuyard_s_own_pods_take_nothing_else(world):
    ann = world.ann
    assert "the keeper's" in refusal(ann, job(pod(), "gpuyard-runs"))
    assert "one pod" in refusal(ann, job(pod(asks={"cpu": "2"}), "gpuyard-helpers"))
    assert "one pod" in refusal(ann, job(pod(), "gpuyard-runs", {"name": "gpuyard-runs"}, parallelism=9))
    (name,) = ann.submit("train")
    until(lambda: world.held(world.a)["h100", GPU] == 1)
    keeper = world.kube.get("jobs", "gpuyard-runs", world.a)
    for change in ({"spec": {"parallelism": 9}}, {"metadata": {"labels": {"a": "b"}}}):
        with pytest.raises(KubeError, match=r"only gpuyard's annotations|immutable"):
            ann.kube.patch("jobs", keeper, change)
    # A copy reaches a disk on the GPU node that has it mounted.
    view = team_view(world.plan, "a")
    with helper_pod(ann.kube, _beside_its_user(ann.kube, helper_job(view, view.volumes["disk"])), "copies", 120):
        assert len({each["spec"]["nodeName"] for each in world.pods(world.a)}) == 1
    ann.ok("stop", name)


def test_what_the_stack_publishes_cannot_be_shadowed(world):
    ann, published = world.ann, {"labels": {"gpuyard.io/published": "true"}}
    for body in (about("ConfigMap", "v1", **published), about("ConfigMap", "v1", name="gpuyard-stack-2")):
        assert "Only pulumi up" in refusal(ann, body)
    own = make(ann, about("ConfigMap", "v1"))
    for act in (
        f"label configmap {own} gpuyard.io/published=true",
        "label configmap gpuyard-stack gpuyard.io/published-",
        "delete configmaps -l gpuyard.io/published",
        "delete secret gpuyard-secrets",
    ):
        assert "Only pulumi up" in ann.kubectl(*act.split(), "-n", world.a).stderr, act
    assert "Only pulumi up" in refusal(world.bob, about("Secret", "v1", name="gpuyard-secrets"))
    token = about("Secret", "v1", annotations={"kubernetes.io/service-account.name": "gpuyard-runs"})
    assert "account's token" in refusal(ann, token | {"type": "kubernetes.io/service-account-token"})
    assert ann.kubectl("delete", "secret", make(ann, about("Secret", "v1")), "-n", world.a).returncode == 0


def _running(world):
    return [each for each in world.kube.list("pods", world.a) if each["status"]["phase"] == "Running"]
