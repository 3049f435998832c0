"""The sandbox's real programs: from conda-forge, from their makers, or built from their Go modules."""

from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

from gpuyard.clients.tool_cache import cache_dir, conda_programs, installed
from gpuyard.sandbox.go_build import GoProgram, Trimmed, build_missing
from gpuyard.sandbox.plugin_download import ReleasedPlugin, releases_wanted
from gpuyard.stack.resolve.operators import VERSIONS

KUBERNETES = "1.34.3"
PROVIDER_VERSION = "4.25.0"
PYTHON_HOST = (
    "pulumi-language-python",
    "pulumi-language-python-exec",
    "pulumi-resource-pulumi-python",
    "pulumi-analyzer-policy-python",
)
"""What Pulumi looks for beside itself, to run Python."""

KUBERNETES_PROVIDER = GoProgram(
    "pulumi-resource-kubernetes",
    "github.com/pulumi/pulumi-kubernetes/provider/v4",
    "v4.0.0-20260115033456-f47bc2d6f199",
    "provider_main.go",
    variables={"main.version": PROVIDER_VERSION},
    trimmed=Trimmed(
        "github.com/pulumi/pulumi-kubernetes/sdk/v4",
        kept=("go/kubernetes", "go/kubernetes/helm/v4", "go/kubernetes/utilities"),
        replaced={"go/kubernetes/yaml/v2": "provider_kinds.go"},
    ),
)
_KUBERAY, _KUEUE = "github.com/ray-project/kuberay/ray-operator", "sigs.k8s.io/kueue"
OPERATORS = {
    "kuberay": GoProgram(
        "kuberay",
        _KUBERAY,
        f"v{VERSIONS['kuberay']}",
        _KUBERAY,
        {"crds": (_KUBERAY, "config/crd/bases"), "rbac": (_KUBERAY, "config/rbac")},
    ),
    "kueue": GoProgram(
        "kueue",
        _KUEUE,
        f"v{VERSIONS['kueue']}",
        f"{_KUEUE}/cmd/kueue",
        {"chart": (_KUEUE, "charts/kueue"), "crds": ("k8s.io/autoscaler/cluster-autoscaler/apis", "config/crd")},
    ),
}


def install(operators: Iterable[str]) -> None:
    """Installs what a sandbox with these operators runs. Building them together is quicker than one by one."""
    control_plane_tools()
    provider = [] if _released_provider() else [KUBERNETES_PROVIDER]
    build_missing([*provider, *(OPERATORS[key] for key in operators)])


def control_plane_tools() -> Path:
    """Returns the folder that holds pulumi, kubectl, etcd and the Kubernetes servers."""
    pulumi = ("pulumi-core=3.125.0", "pulumi-sdk-python=3.125.0")
    kubernetes = (f"kubernetes-server={KUBERNETES}", f"kubernetes-client={KUBERNETES}", "etcd=3.4.16")
    servers = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler")
    return conda_programs("control-plane", *pulumi, *kubernetes, programs=("pulumi", *PYTHON_HOST, "kubectl", *servers))


def kubernetes_provider() -> Path:
    """Returns Pulumi's Kubernetes provider: the release that the installed SDK asks for, or else one built here."""
    return _released_provider() or go_program(KUBERNETES_PROVIDER) / KUBERNETES_PROVIDER.name


def go_program(program: GoProgram) -> Path:
    """Returns the folder that holds the program and its files."""
    build_missing([program])
    return cache_dir() / program.folder


def _released_provider() -> Path | None:
    """Once the provider has been built no server is asked, so that a machine without a network waits only once."""
    if not releases_wanted():
        return None
    release = ReleasedPlugin("kubernetes", metadata.version("pulumi-kubernetes"))
    return release.find() or (None if installed(KUBERNETES_PROVIDER.folder) else release.download())
