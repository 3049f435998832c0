"""One cluster of a sandbox: a control plane, and the loop that stands in for its nodes and its cloud."""

import contextlib
import sys
import threading
from collections.abc import Callable, Sequence
from functools import partial

import yaml

from gpuyard.base.errors import GpuyardError
from gpuyard.clients.kube import Kube, KubeError, Object, Unreachable, holds, name_of
from gpuyard.clients.tool_cache import conda_prefix
from gpuyard.sandbox import tools
from gpuyard.sandbox.autoscaler import Autoscaler
from gpuyard.sandbox.claims import provision_claims
from gpuyard.sandbox.control_plane import ControlPlane
from gpuyard.sandbox.gateway import Gateway
from gpuyard.sandbox.kubelet import Kubelet
from gpuyard.sandbox.nodes import from_existing_pool
from gpuyard.sandbox.operators import OperatorProcesses
from gpuyard.sandbox.scratch import Scratch
from gpuyard.stack.model.plan import Draft

_NO_DISK = {"csi": {"driver": "sandbox", "volumeHandle": "none"}}
_GKE_KINDS = {
    "ComputeClass": ("cloud.google.com", "v1"),
    "Network": ("networking.gke.io", "v1"),
    "GKENetworkParamSet": ("networking.gke.io", "v1"),
    "CapacityQuota": ("autoscaling.x-k8s.io", "v1beta1"),
}


class LocalCluster:
    def __init__(self, plane: ControlPlane, scratch: Scratch, gateway: Gateway, note: Callable[[str], None]) -> None:
        self.plane, self.kube, self._scratch = plane, plane.kube, scratch
        self._operators = OperatorProcesses(plane, scratch, gateway)
        self.autoscaler = Autoscaler(self.kube, note)
        self.kubelet = Kubelet(plane, scratch, self._operators)
        self.failure: Exception | None = None
        """Why the loop ended, if it did."""
        self.provision: Callable[[Kube], None] = partial(provision_claims, source=lambda _: _NO_DISK)
        """Takes one step as the cluster's storage driver."""
        self._note = note
        self._noted: set[tuple[str, str]] = set()
        self._preinstalled: set[str] = set()
        self._stopped = threading.Event()
        self._loop = threading.Thread(target=self._run, daemon=True)

    def start(self, schedulers: Sequence[str]) -> None:
        self.plane.wait(schedulers)
        self._loop.start()

    def stop(self) -> None:
        self._stopped.set()
        self.plane.stop()
        if self._loop.is_alive():
            self._loop.join()
        self._operators.stop_all()

    def add_gke_kinds(self, provisioning_requests: bool) -> None:
        """Installs GKE's default storage class, and its own kinds. Those have no public schema, so anything goes."""
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        for kind, (group, name) in _GKE_KINDS.items():
            version = {"name": name, "served": True, "storage": True, "schema": schema}
            plural = kind.lower() + ("es" if kind.endswith("s") else "s")
            spec = {
                "group": group,
                "scope": "Cluster",
                "names": {"kind": kind, "plural": plural},
                "versions": [version],
            }
            self.kube.create("customresourcedefinitions", {"metadata": {"name": f"{plural}.{group}"}, "spec": spec})
        default = {"name": "standard-rwo", "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}}
        disks = {"metadata": default, "provisioner": "pd.csi.storage.gke.io", "allowVolumeExpansion": True}
        self.kube.call("POST", "/apis/storage.k8s.io/v1/storageclasses", disks)
        if provisioning_requests:
            self._add_definitions("kueue")

    def add_operator(self, key: str) -> None:
        """Starts an operator, as GKE's add-on or the owner of an existing cluster would have."""
        if key in self._preinstalled:
            return
        self._preinstalled.add(key)
        if key == "kuberay":
            self._add_definitions(key)
        else:
            self._install_kueue()
        standing_in = {"metadata": {"uid": "existing", "namespace": f"{key}-system"}, "spec": {"containers": [{}]}}
        while not self._operators.ready(key, standing_in) and not self._stopped.wait(0.2):
            pass

    def _install_kueue(self) -> None:
        """Installs Kueue's chart with its own settings, but with no pod: the caller starts the controller."""
        helm = conda_prefix("helm", "kubernetes-helm=4.2") / "bin" / "helm"
        chart = self._scratch.path / "charts" / "kueue"
        flags = ["--namespace=kueue-system", "--create-namespace", "--set=controllerManager.replicas=0"]
        install = self._scratch.start(
            "helm", [helm, "install", "kueue", chart, *flags], {"KUBECONFIG": str(self.plane.kubeconfig)}
        )
        if install.popen.wait():
            raise install.failure()

    def add_existing(self, plan: Draft) -> None:
        """Creates the nodes and claims that a stack on an existing cluster expects to find."""
        groups = {"nodes": from_existing_pool("nodes", None)}
        for key, pool in plan.pools.items():
            name = f"{key}-{plan.cluster.names.tag}"
            groups[name] = from_existing_pool(name, pool)
        self.autoscaler.groups = self.autoscaler.groups | groups
        self.add_existing_claims(plan)

    def add_existing_claims(self, plan: Draft) -> None:
        for volume in plan.volumes.values():
            if volume.spec.existing and volume.spec.kind == "claim":
                spec = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Ti"}}}
                self._ensure("namespaces", {"metadata": {"name": plan.cluster.namespace}})
                claim = {"metadata": {"name": volume.name, "namespace": plan.cluster.namespace}, "spec": spec}
                self._ensure("persistentvolumeclaims", claim)

    def _add_definitions(self, operator: str) -> None:
        for file in sorted((tools.go_program(tools.OPERATORS[operator]) / "crds").glob("*.yaml")):
            definition = yaml.load(file.read_bytes(), yaml.CSafeLoader)
            self._ensure("customresourcedefinitions", definition)
            while not holds(self.kube.get("customresourcedefinitions", name_of(definition)) or {}, "Established"):
                self._stopped.wait(0.1)

    def _ensure(self, plural: str, body: Object) -> None:
        if not self.kube.get(plural, name_of(body), body["metadata"].get("namespace")):
            self.kube.create(plural, body)

    def _run(self) -> None:
        while not self._stopped.wait(0.25) and not self._scratch.closed:
            try:
                # An object may change or go between reading and writing it; the next step sees how things stand.
                with contextlib.suppress(KubeError, Unreachable):
                    pods = self.kube.list("pods")
                    with contextlib.suppress(KubeError):
                        self.kubelet.step(pods)
                    self._note_queueing()
                    self.autoscaler.step(pods)
                    self.provision(self.kube)
            except Exception as error:
                if not self._stopped.is_set() and not self._scratch.closed:
                    self.failure = (
                        error if isinstance(error, GpuyardError) else GpuyardError(f"The sandbox failed: {error!r}")
                    )
                    print(self.failure, file=sys.stderr)
                return

    def _note_queueing(self) -> None:
        for workload in self.kube.list("workloads"):
            if not (owner := next(iter(workload["metadata"].get("ownerReferences", ())), None)):
                continue  # its job was deleted with --cascade=orphan
            for step in ("suspended by", *(["admitted by"] if holds(workload, "Admitted") else [])):
                if (owner["uid"], step) not in self._noted:
                    self._noted.add((owner["uid"], step))
                    self._note(f"{owner['kind']} {owner['name']} is {step} Kueue")
