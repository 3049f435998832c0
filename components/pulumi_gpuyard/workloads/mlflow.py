"""`kind: mlflow`: a tracking server whose runs and artifacts live on a volume."""

from gpuyard.plan.workloads import MLFLOW_PORT
from gpuyard.spec import workloads
from pulumi_gpuyard.workloads.base import Workload
from pulumi_gpuyard.workloads.command import python, shell
from pulumi_gpuyard.workloads.pod import pod_template
from pulumi_gpuyard.workloads.service import add_server


class Mlflow(Workload):
    has_page = True

    def build(self) -> None:
        plan, pod, spec = self.plan, self.plan.pods[0], self.plan.spec
        assert isinstance(spec, workloads.Mlflow)
        # MLflow refuses any other Host header, against DNS rebinding.
        hosts = [
            plan.name,
            f"{plan.name}.{self.cluster.namespace}*",
            "localhost",
            "127.0.0.1",
            "10.*",
            "172.*",
            "192.168.*",
        ]
        env = {
            "MLFLOW_SERVER_ALLOWED_HOSTS": ",".join(f"{host},{host}:*" for host in hosts),
            "MLFLOW_DISABLE_TELEMETRY": "true",
            "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        }
        argv = shell(*spec.setup, python("tracking.py", f"{pod.mounts[0].path}/{plan.key}", str(MLFLOW_PORT)))
        ready = {
            "readinessProbe": {
                "httpGet": {"path": "/health", "port": MLFLOW_PORT},
                "periodSeconds": 2,
                "timeoutSeconds": 5,
            }
        }
        template = pod_template(self.cluster, plan, pod, argv, env=env, main=ready)
        add_server(self, template, MLFLOW_PORT, expose=spec.expose, awaited=True)
