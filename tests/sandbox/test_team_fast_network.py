"""A team with `fastNetwork` has exactly what its templates have, and Pod Security's baseline otherwise."""

import copy
import json
import subprocess

import pytest

from gpuyard.clients.kube import KubeError, holds, label, name_of, url
from gpuyard.plan import check_file
from gpuyard.sandbox.session import Sandbox
from tests.support import Deployment, edited, make_project, until

pytestmark = [pytest.mark.e2e, pytest.mark.long, pytest.mark.xdist_group(__name__)]

ADA, SIDECAR, LEVEL = "ada@example.com", "tcpxo-daemon", "pod-security.kubernetes.io/enforce"
FAST = {"gpusPerNode": 8, "fastNetwork": True}
TRAIN = {"kind": "torch-job", "start": "manual", "image": "x", "command": "torchrun fit.py", "timeLimit": "48h"}
STACK = {
    "gcp:project": "my-project",
    "cluster": {"location": "us-central1"},
    "pools": {
        "h100": FAST | {"gpu": "h100-mega", "maxNodes": 8, "capacity": "queued"},
        "tcpx": FAST | {"gpu": "h100", "maxNodes": 2},
    },
    "volumes": {"ckpt": {"kind": "bucket", "profile": "checkpoints"}},
    "workloads": {
        "pretrain": TRAIN | {"pool": "h100", "nodes": 8, "retries": 3, "volumes": ["ckpt"]},
        "tune": TRAIN | {"kind": "ray-job", "image": "rayproject/ray:2.54.0", "command": "python a.py", "pool": "tcpx"},
    },
    "teams": {
        "research": {
            "members": [ADA],
            "gpus": {"h100": 64, "tcpx": 16},
            "fastNetwork": True,
            "volumes": ["ckpt"],
            "workloads": ["pretrain", "tune"],
        },
        "plain": {"members": [ADA]},
    },
}


class World(Deployment):
    def __init__(self, project, box):
        super().__init__(project, box.copy)
        self.up()
        self.kube, plan = box.cluster.kube, check_file(project.stack_file("dev")).plan()
        self.home, self.plain = (plan.teams[key].namespace for key in ("research", "plain"))
        self.run = self.submit("pretrain")
        self.pod = until(lambda: len(pods := self.running(self.run)) == 8 and pods[0], 150)

    def submit(self, template):
        done = self.gpuyard("submit", template, "--yes")
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def running(self, run):
        pods = self.kube.list("pods", self.home, labelSelector=f"gpuyard.io/workload={run}")
        return [each for each in pods if holds(each, "Ready")]

    def as_member(self, *args, body=None):
        argv = ["kubectl", f"--as={ADA}", "-n", self.home, *args]
        text = json.dumps(body)
        return subprocess.run(argv, env=self.copy.env, input=text, capture_output=True, text=True, check=False).stderr

    def job_refusal(self, change):
        """What a member is told who makes the run's Job again, with a change to its pod."""
        job = self.kube.get("jobs", self.run, self.home)
        template = job["spec"]["template"]
        template["metadata"]["labels"] = {}
        change(template)
        metadata = {"name": "again", "labels": {"kueue.x-k8s.io/queue-name": "research.h100"}}
        body = {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": {"template": template}}
        return self.as_member("create", "--dry-run=server", "-f", "-", body=body)

    def pod_refusal(self, pod, change, namespace=None):
        """What a controller is told that makes this pod, with a change."""
        pod = {"metadata": {"name": "again", "annotations": pod["metadata"]["annotations"]}, "spec": pod["spec"]}
        change(pod := copy.deepcopy(pod))
        try:
            self.kube.call("POST", url("pods", namespace or self.home), pod, dryRun="All")
        except KubeError as error:
            return str(error)
        return ""


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    project = make_project(tmp_path_factory.mktemp("fast"), dev=STACK)
    with Sandbox(project, project.stack_files()) as box:
        yield World(project, box)


def named(pod, name, among="containers initContainers volumes"):
    return next(each for key in among.split() for each in pod["spec"][key] if each["name"] == name)


def in_sidecar(**fields):
    return lambda pod: named(pod, SIDECAR).update(fields)


def added(name, field, entry):
    return lambda pod: named(pod, name).setdefault(field, []).append(entry)


def own_volume(pod):
    named(pod, "nvidia").pop("hostPath")
    named(pod, "nvidia")["emptyDir"] = {}


def one_gpu(pod):
    named(pod, "main")["resources"] = {"limits": {"nvidia.com/gpu": "1"}}


def no_sidecar(pod):
    pod["spec"]["containers"].append({"name": SIDECAR, "image": "x"})
    pod["spec"]["initContainers"].remove(named(pod, SIDECAR, "initContainers"))


CHANGES = {
    "one more path of the node": lambda pod: pod["spec"]["volumes"].append({"name": "all", "hostPath": {"path": "/"}}),
    "another path": lambda pod: named(pod, "gpudirect").update(hostPath={"path": "/etc"}),
    "the sidecar's mount in main": added("main", "volumeMounts", {"name": "sys", "mountPath": "/more"}),
    "a mount made writable": lambda pod: named(pod, "await-installer")["volumeMounts"][0].pop("readOnly"),
    "a volume shared with the sidecar": added(SIDECAR, "volumeMounts", {"name": "shared-memory", "mountPath": "/fts"}),
    "the member's files as the sidecar's libraries": own_volume,
    "a capability in main": lambda pod: named(pod, "main")["securityContext"]["capabilities"]["add"].append(
        "NET_ADMIN"
    ),
    "one that no template has": lambda pod: named(pod, "main")["securityContext"]["capabilities"]["add"].append(
        "SYS_NICE"
    ),
    "a capability in the sidecar": lambda pod: named(pod, SIDECAR)["securityContext"]["capabilities"]["add"].append(
        "KILL"
    ),
    "another command": in_sidecar(command=["sh"]),
    "arguments": in_sidecar(args=["--more"]),
    "another image": in_sidecar(image="x"),
    "a variable": added(SIDECAR, "env", {"name": "BASH_ENV", "value": "$$(id)"}),
    "variables from a ConfigMap": in_sidecar(envFrom=[{"configMapRef": {"name": "mine"}}]),
    "a hook": in_sidecar(lifecycle={"postStart": {"exec": {"command": ["id"]}}}),
    "a probe": in_sidecar(livenessProbe={"exec": {"command": ["id"]}}),
    "a file of the sidecar as its last words": in_sidecar(terminationMessagePath="/fts/entrypoint_rxdm_container.sh"),
    "a second sidecar": lambda pod: pod["spec"]["initContainers"].append(named(pod, SIDECAR) | {"name": "second"}),
    "the sidecar's name and devices for another container": no_sidecar,
    "shared processes": lambda pod: pod["spec"].update(shareProcessNamespace=True),
    "a device": lambda pod: pod["metadata"]["annotations"].update(
        {"devices.gke.io/container.main": "- path: /dev/sda"}
    ),
    "a node that others share": one_gpu,
}


def test_a_job_of_64_gpus_is_admitted_and_so_is_the_same_job_by_hand(world):
    pods = world.running(world.run)
    assert sum(int(named(each, "main")["resources"]["limits"]["nvidia.com/gpu"]) for each in pods) == 64
    assert "NET_ADMIN" in named(world.pod, SIDECAR)["securityContext"]["capabilities"]["add"]
    assert world.job_refusal(lambda pod: None) == ""
    assert world.pod_refusal(without_fuse(world.pod), lambda pod: None) == ""


def without_fuse(pod):
    pod = copy.deepcopy(pod)
    del pod["metadata"]["annotations"]["gke-gcsfuse/volumes"]  # it has that sidecar already
    return pod


@pytest.mark.parametrize("change", CHANGES)
def test_any_change_to_what_it_has_of_the_node_is_refused(world, change):
    policy = f"'{world.home}.pods'"
    assert policy in world.job_refusal(CHANGES[change])
    assert policy in world.pod_refusal(without_fuse(world.pod), CHANGES[change])


def test_the_sidecar_takes_no_exec_and_no_attach(world):
    name, said = name_of(world.pod), "take no exec"
    for container in (SIDECAR, "await-installer"):
        assert said in world.as_member("exec", name, "-c", container, "--", "id")
    with pytest.raises(KubeError, match=said):
        world.kube.call("POST", url("pods", world.home, name, "attach"), container=SIDECAR, stdout="true")
    # That one gets as far as the node, where the sandbox has no kubelet.
    assert "orbidden" not in world.as_member("exec", name, "-c", "main", "--", "id")


def test_ray_s_workers_get_the_fast_network_too(world):
    run = world.submit("tune")
    (worker,) = until(lambda: [each for each in world.running(run) if label(each, "gpuyard.io/role") == "workers"])
    assert named(worker, "tcpx-daemon")


def context(**fields):
    return {"securityContext": fields}


PROBE = {"httpGet": {"host": "192.0.2.1", "port": 80}}
OF_BOTH = [
    *(context(seccompProfile={"type": each}) for each in ("Unconfined", "RuntimeDefault")),
    *(context(appArmorProfile={"type": each}) for each in ("Unconfined", "RuntimeDefault")),
    *(context(seLinuxOptions={"type": each}) for each in ("spc_t", "container_t", "container_engine_t")),
    *(context(seLinuxOptions={key: "x"}) for key in ("user", "role", "level")),
    context(runAsUser=0),
]
OF_A_POD = [
    *({key: True} for key in ("hostNetwork", "hostPID", "hostIPC", "shareProcessNamespace")),
    *(context(sysctls=[{"name": each, "value": "1"}]) for each in ("kernel.msgmax", "net.ipv4.tcp_rmem")),
    {"volumes": [{"name": "sys", "hostPath": {"path": "/sys"}}]},
    context(windowsOptions={"hostProcess": True}) | {"hostNetwork": True},
]
OF_A_CONTAINER = [
    context(privileged=True),
    *(context(capabilities={"add": [each]}) for each in ("NET_RAW", "SYS_ADMIN", "ALL", "CHOWN", "CAP_SYS_ADMIN")),
    *({"ports": [{"containerPort": 80, **more}]} for more in ({}, {"hostPort": 80})),
    *({probe: PROBE} for probe in ("livenessProbe", "readinessProbe", "startupProbe")),
    {"livenessProbe": {"tcpSocket": PROBE["httpGet"]}},
    *({"lifecycle": {hook: PROBE}} for hook in ("postStart", "preStop")),
]


def test_the_rest_is_refused_exactly_where_pod_security_refuses_it(world):
    main, side = {"name": "main", "image": "x"}, {"name": "side", "image": "x", "restartPolicy": "Always"}
    specs = [{"containers": [main], **each} for each in (*OF_BOTH, *OF_A_POD)]
    specs += [{"containers": [main | each]} for each in (*OF_BOTH, *OF_A_CONTAINER)]
    specs += [{"containers": [main], "initContainers": [side | each]} for each in (*OF_BOTH, *OF_A_CONTAINER)]
    specs.append({"containers": [main | context(procMount="Unmasked")], "hostUsers": False})
    pods = [{"metadata": {"annotations": {}}, "spec": each} for each in specs]
    for profile in ("unconfined", "runtime/default"):
        annotations = {"container.apparmor.security.beta.kubernetes.io/main": profile}
        pods.append({"metadata": {"annotations": annotations}, "spec": {"containers": [main]}})
    refused = 0
    for pod in pods:
        theirs, ours = (world.pod_refusal(pod, lambda _: None, home) for home in (world.plain, world.home))
        assert ("violates PodSecurity" in theirs, bool(theirs)) == ("ValidatingAdmissionPolicy" in ours, bool(ours)), (
            pod
        )
        refused += "violates PodSecurity" in theirs
    assert 0 < refused < len(pods)


def test_taking_the_grant_back_restores_pod_security(world):
    assert label(world.kube.get("namespaces", world.home), LEVEL) == "privileged"
    world.pulumi("up", "--refresh", "--yes", "--skip-preview")
    assert world.changes() == []
    going = [each["name"] for each in world.json("runs")["runs"] if not each["ended"]]
    assert world.gpuyard("stop", "--yes", *going).returncode == 0
    gone = {"workloads": None, "teams.research.workloads": None, "teams.research.fastNetwork": None}
    world.write(edited(STACK, gone))
    world.up()
    assert label(world.kube.get("namespaces", world.home), LEVEL) == "baseline"
    plain = {"metadata": {"annotations": {}}, "spec": {"containers": [{"name": "a", "image": "x"}], "hostPID": True}}
    assert "violates PodSecurity" in world.pod_refusal(plain, lambda _: None)
