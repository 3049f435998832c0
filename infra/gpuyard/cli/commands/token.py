"""`gpuyard cluster-token`, which a kubeconfig runs in place of GKE's plugin."""

import json

import typer

from gpuyard.cli.printing import print_json
from gpuyard.platforms.gke.client.login import GoogleLogin

app = typer.Typer()


@app.command(hidden=True)
def cluster_token(sign_in: str) -> None:
    """Print a token for a GKE cluster, as Kubernetes's clients read it. Stored kubeconfigs name this command."""
    try:
        keys = dict(json.loads(sign_in))
    except (TypeError, ValueError):
        raise typer.BadParameter("expected a JSON object of gcp: keys") from None
    status = {"token": (login := GoogleLogin(keys)).token()}
    if login.expiry:
        status["expirationTimestamp"] = f"{login.expiry:%Y-%m-%dT%H:%M:%SZ}"
    print_json({"apiVersion": "client.authentication.k8s.io/v1beta1", "kind": "ExecCredential", "status": status})
