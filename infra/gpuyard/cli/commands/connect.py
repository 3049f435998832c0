"""`gpuyard connect`."""

import contextlib
import json
import os
import re
from pathlib import Path
from typing import Annotated, Any

import typer
from kubernetes import config

from gpuyard.base.errors import GpuyardError
from gpuyard.base.text import listing
from gpuyard.cli.options import Json, stack_option
from gpuyard.cli.printing import print_json
from gpuyard.clients.kube import Kube
from gpuyard.platforms.gke.client.clusters import read_cluster
from gpuyard.platforms.gke.client.login import GoogleLogin
from gpuyard.platforms.gke.client.rest import GoogleRest
from gpuyard.runs import connections
from gpuyard.runs.published import discover
from gpuyard.stack.model.cluster_facts import ClusterAddress
from gpuyard.stack.model.google_sign_in import PLUGIN, lacks_plugin

app = typer.Typer()


@app.command()
def connect(
    cluster: Annotated[
        str | None, typer.Argument(metavar="[PROJECT/LOCATION/CLUSTER]", help="The GKE cluster that the stack runs on.")
    ] = None,
    context: Annotated[str | None, typer.Option(help="Connect through this kubeconfig context instead.")] = None,
    stack: Annotated[
        str | None, stack_option("The stack to connect to, if you have access to several on the cluster.")
    ] = None,
    team: Annotated[str | None, typer.Option(help="Connect only to this team. Default: all of your teams.")] = None,
    forget: Annotated[bool, typer.Option("--forget", help="Remove the saved connection to a stack.")] = False,
    as_json: Json = False,
) -> None:
    """Connect to a running stack, so that later commands work from any folder without Pulumi or the stack file."""
    if forget:
        return print(f"Forgot {connections.forget(stack)}.")
    if bool(cluster) == bool(context):
        raise typer.BadParameter("give either PROJECT/LOCATION/CLUSTER or --context")
    kubeconfig = _of_gke(cluster) if cluster else _kubeconfig_paths()
    kube = Kube(kubeconfig, context)
    found = discover(kube, stack, team, _namespace_of(context) if context else None)
    first, teams = found[0], {each.team or "": each for each in found}
    namespaces = {key: each.namespace for key, each in teams.items()}
    connections.Connection(first.project, first.stack, first.prefix, kubeconfig, context, namespaces).save()
    user = connections.user_of(kube)
    if as_json:
        places = [{"team": each.team, "namespace": each.namespace, "workloads": list(each.templates)} for each in found]
        return print_json({"stack": first.stack, "user": user, "namespaces": places})
    print(f"Connected to {first.stack} as {user}.")
    for key, each in sorted(teams.items()):
        who = f"The team {key}" if key else "The stack itself"
        print(f"{who}, in the namespace {each.namespace}, can submit: {listing(each.templates, 'and')}")
    return None


def _of_gke(text: str) -> Any:
    """Returns a kubeconfig that runs a program to sign in, and so holds no token."""
    if not (parts := re.fullmatch(r"(?:projects/)?([-\w.:]+)/(?:locations/)?([-\w]+)/(?:clusters/)?([-\w]+)", text)):
        raise GpuyardError(
            f"{text} is not PROJECT/LOCATION/CLUSTER.", f"For a context of your kubeconfig: --context {text}"
        )
    facts = read_cluster(GoogleRest(GoogleLogin()), ClusterAddress(*parts.groups()))
    if not facts.body:
        others = (f"{each.project}/{each.location}/{each.name}" for each in facts.others)
        raise GpuyardError(f"There is no cluster {text}. The project has: {listing(others, 'and')}.")
    if not facts.endpoint:
        raise GpuyardError(
            f"{text} has no endpoint that is open to users.", "Use --context, with a kubeconfig that reaches it."
        )
    if lacks_plugin(facts.kubeconfig):
        raise GpuyardError(f"{PLUGIN} is not on PATH.", f"Install it: gcloud components install {PLUGIN}")
    return json.loads(facts.kubeconfig)


def _kubeconfig_paths() -> str:
    """Returns today's kubeconfig files in full, so that the connection works from another shell and folder."""
    paths = (os.environ.get("KUBECONFIG") or "~/.kube/config").split(os.pathsep)
    return os.pathsep.join(str(Path(each).expanduser().absolute()) for each in paths if each)


def _namespace_of(context: str) -> str | None:
    """Returns a context's default namespace."""
    with contextlib.suppress(config.ConfigException):  # a kubeconfig with no current context
        contexts, _ = config.list_kube_config_contexts(_kubeconfig_paths())
        return next((each["context"].get("namespace") for each in contexts if each["name"] == context), None)
    return None
