"""`kind: ray-cluster`: a RayCluster that stays, with a Redis for its head's state if it asks for one."""

from gpuyard.spec import workloads
from pulumi_gpuyard.kube.secrets import secrets_name
from pulumi_gpuyard.kube.target import Manifest, manifest
from pulumi_gpuyard.workloads import ray
from pulumi_gpuyard.workloads.base import Workload
from pulumi_gpuyard.workloads.pod import from_secret, pod_template
from pulumi_gpuyard.workloads.service import add_server

_REDIS_PORT = 6379


class RayCluster(Workload):
    has_page = True

    def build(self) -> None:
        assert isinstance(self.plan.spec, workloads.RayCluster)
        spec = ray.cluster_spec(self)
        if tolerance := self.plan.spec.fault_tolerance:
            spec["gcsFaultToleranceOptions"] = self._redis(tolerance)
        self.add(manifest("ray.io/v1", "RayCluster", self.name, spec=spec))

    def _redis(self, tolerance: workloads.FaultTolerance) -> Manifest:
        """Registered first, so that it is still there when KubeRay cleans up after the cluster."""
        if tolerance.address:
            address = tolerance.address
            password = tolerance.password_secret and from_secret(secrets_name(self.cluster), tolerance.password_secret)
        else:
            address, password = f"{self.name}-redis:{_REDIS_PORT}", self.generated_secret("redis", "password")
            pod = next(pod for pod in self.plan.pods if pod.role == "redis")
            argv = ["sh", "-c", 'exec redis-server --save "" --requirepass "$PASSWORD"']
            ready = {"readinessProbe": {"tcpSocket": {"port": _REDIS_PORT}, "periodSeconds": 2}}
            template = pod_template(self.cluster, self.plan, pod, argv, env={"PASSWORD": password}, main=ready)
            add_server(self, template, _REDIS_PORT, role="redis", awaited=True)
        return {"redisAddress": address, "redisPassword": {"valueFrom": password} if password else None}
