"""A team's member: someone with a login to the cluster, and nothing else."""

import json
import subprocess

from gpuyard.clients.kube import Kube, url
from gpuyard.plan import check_file
from gpuyard.sandbox.tools import control_plane_tools
from tests.support import GPUYARD, Deployment, gpuyard, until, write_files


def principal(name):
    """A service account stands for a person, since the test's cluster can give it a token."""
    return f"user:system:serviceaccount:default:{name}"


class Member:
    """Has a home and a working folder of its own, a kubeconfig with its token, and no Pulumi on PATH."""

    def __init__(self, name, kube, admin_kubeconfig, folder):
        self.name, self.user, self.folder = name, principal(name).removeprefix("user:"), folder / name / "work"
        self.folder.mkdir(parents=True)
        until(lambda: kube.get("namespaces", "default"))
        kube.create("serviceaccounts", {"metadata": {"name": name, "namespace": "default"}})
        request = {"spec": {"expirationSeconds": 86400}}
        token = kube.call("POST", url("serviceaccounts", "default", name, "token"), request)["status"]["token"]
        config = json.loads(admin_kubeconfig.read_text())
        config["users"][0]["user"] = {"token": token}
        for context in config["contexts"]:
            context["context"].pop("namespace")
        (file := self.folder.parent / "kubeconfig").write_text(json.dumps(config))
        self.context, self.kube = config["current-context"], Kube(file)
        self.env = {"HOME": str(self.folder.parent), "KUBECONFIG": str(file), "PATH": "/usr/bin:/bin"}

    def write(self, files):
        write_files(self.folder, files)

    def gpuyard(self, *args):
        return gpuyard(*args, cwd=self.folder, env=self.env, input="", timeout=400)

    def ok(self, *args):
        done = self.gpuyard(*args)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def start(self, *args):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.Popen([*GPUYARD, *map(str, args)], cwd=self.folder, env=self.env, text=True, **pipes)

    def connect(self):
        return self.ok("connect", "--context", self.context)

    def submit(self, *args):
        return self.ok("submit", *args).split()

    def runs(self, *args):
        return {each["name"]: each for each in json.loads(self.ok("runs", "--json", *args))["runs"]}

    def phases(self, names):
        found = self.runs()
        return [found[name]["phase"] for name in names]

    def wait(self, names, phases, seconds=180):
        try:
            until(lambda: self.phases(names) == phases, seconds)
        except AssertionError:
            assert self.phases(names) == phases

    def kubectl(self, *args, body=None):
        argv = [control_plane_tools() / "kubectl", *args, *(["-f", "-"] if body else [])]
        return subprocess.run(argv, env=self.env, input=json.dumps(body), capture_output=True, text=True, check=False)


class TwoTeams(Deployment):
    """A stack with the teams a and b in a sandbox. Each of the `people` is an attribute, as a Member."""

    people = ("ann", "bob")

    def __init__(self, project, box, folder):
        super().__init__(project, box.copy)
        self.box, self.kube, self.plan = box, box.cluster.kube, check_file(project.stack_file("dev")).plan()
        self.a, self.b = (self.plan.teams[key].namespace for key in "ab")
        for name in self.people:
            setattr(self, name, Member(name, self.kube, box.copy.kubeconfig, folder))
