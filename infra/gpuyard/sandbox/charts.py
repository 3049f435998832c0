"""Local Helm charts, made at run time from the operators' Go modules."""

import shutil
from pathlib import Path

import yaml

from gpuyard.clients.kube import Object
from gpuyard.sandbox import tools
from gpuyard.stack.resolve.operators import VERSIONS

_KUBERAY_ACCESS = ("service_account", "role", "role_binding", "leader_election_role", "leader_election_role_binding")
# KubeRay's module has the CRDs and roles but not the chart. This takes the same values for where the pod goes.
_KUBERAY_DEPLOYMENT = """\
apiVersion: apps/v1
kind: Deployment
metadata:
  name: kuberay-operator
  labels: &labels {app.kubernetes.io/name: kuberay-operator}
spec:
  selector: {matchLabels: *labels}
  template:
    metadata: {labels: *labels}
    spec:
      serviceAccountName: kuberay-operator
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      containers:
        - name: kuberay-operator
          image: {{ .Values.image.repository }}:{{ .Values.image.tag }}
          command: [/manager, --enable-leader-election=false]
          env: {{ toJson .Values.env }}
          resources: {{ toJson .Values.resources }}
"""


def write_chart(key: str, folder: Path) -> Path:
    program, chart = tools.go_program(tools.OPERATORS[key]), folder / key
    if key == "kueue":
        # Its visibility API would be an APIService with no pod behind it, which breaks discovery.
        shutil.copytree(program / "chart", chart, ignore=shutil.ignore_patterns("visibility", "tests"))
        values = yaml.safe_load((file := chart / "values.yaml").read_bytes())
        values["controllerManager"]["featureGates"] = [{"name": "VisibilityOnDemand", "enabled": False}]
        # The module's copy of the chart names a staging image, which a release replaces.
        image = {"repository": "registry.k8s.io/kueue/kueue", "tag": f"v{VERSIONS[key]}", "pullPolicy": "IfNotPresent"}
        values["controllerManager"]["manager"]["image"] = image
        file.write_text(yaml.safe_dump(values))
        return chart
    shutil.copytree(program / "crds", chart / "crds", ignore=shutil.ignore_patterns("*cronjobs*"))
    (chart / "templates").mkdir()
    (chart / "Chart.yaml").write_text(f"{{apiVersion: v2, name: kuberay-operator, version: {VERSIONS[key]}}}\n")
    (chart / "values.yaml").write_text(f"image: {{repository: quay.io/kuberay/operator, tag: v{VERSIONS[key]}}}\n")
    (chart / "templates" / "operator.yaml").write_text(_KUBERAY_DEPLOYMENT)
    (chart / "templates" / "access.yaml").write_text(yaml.safe_dump_all(kuberay_access("{{ .Release.Namespace }}")))
    return chart


def kuberay_access(namespace: str, name: str = "kuberay-operator") -> list[Object]:
    """Returns KubeRay's own service account, roles and bindings, for an operator of this name in this namespace."""
    folder = tools.go_program(tools.OPERATORS["kuberay"]) / "rbac"
    texts = [(folder / f"{file}.yaml").read_text() for file in _KUBERAY_ACCESS]
    objects = [yaml.safe_load(text.replace("name: kuberay-operator", f"name: {name}")) for text in texts]
    for each in objects:
        if not each["kind"].startswith("Cluster"):
            each["metadata"]["namespace"] = namespace
        for subject in each.get("subjects", []):
            subject["namespace"] = namespace
    return objects
