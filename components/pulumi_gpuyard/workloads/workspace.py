"""`kind: workspace`: JupyterLab, code-server or a bare shell."""

from gpuyard.plan.workloads import WORKSPACE_PORT
from gpuyard.spec import workloads
from pulumi_gpuyard.kube.secrets import secrets_name
from pulumi_gpuyard.kube.target import Manifest
from pulumi_gpuyard.workloads import ray
from pulumi_gpuyard.workloads.base import Workload
from pulumi_gpuyard.workloads.command import preamble, shell
from pulumi_gpuyard.workloads.pod import from_secret, pod_template
from pulumi_gpuyard.workloads.service import add_server

_START = {
    "jupyter": [
        "python -c 'import jupyterlab' 2>/dev/null || python -m pip install jupyterlab",
        'export JUPYTER_TOKEN="$GPUYARD_PASSWORD"',
        f"exec python -m jupyterlab --ip=0.0.0.0 --port={WORKSPACE_PORT} --no-browser --allow-root"
        ' --ServerApp.root_dir=/ --FileContentsManager.preferred_dir="$PWD"',
    ],
    "vscode": [
        "command -v code-server >/dev/null || { echo 'gpuyard: the image has no code-server' >&2; exit 127; }",
        'export PASSWORD="$GPUYARD_PASSWORD"',
        f"exec code-server --bind-addr 0.0.0.0:{WORKSPACE_PORT} --auth password"
        " --disable-telemetry --disable-update-check .",
    ],
    "shell": ["trap exit TERM", "sleep infinity & wait"],
}


class Workspace(Workload):
    def build(self) -> None:
        plan, pod, spec = self.plan, self.plan.pods[0], self.plan.spec
        assert isinstance(spec, workloads.Workspace)
        self.has_page = spec.ide != "shell"
        env: dict[str, str | Manifest] = {}
        if spec.password_secret:
            env["GPUYARD_PASSWORD"] = from_secret(secrets_name(self.cluster), spec.password_secret)
        elif self.has_page:
            env["GPUYARD_PASSWORD"] = self.generated_secret("password", "password")
        if plan.ray_cluster and plan.token_auth:
            token = from_secret(f"{self.cluster.object_name(plan.ray_cluster)}-token", ray.TOKEN_KEY)
            env |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": token}
        ready = {"readinessProbe": {"tcpSocket": {"port": WORKSPACE_PORT}, "periodSeconds": 2}} if self.has_page else {}
        argv = shell(*preamble(self.cluster, pod), *_START[spec.ide])
        template = pod_template(self.cluster, plan, pod, argv, env=env, main=ready)
        add_server(self, template, WORKSPACE_PORT if self.has_page else None, expose=spec.expose)
