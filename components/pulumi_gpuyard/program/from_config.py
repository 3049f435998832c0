"""The Pulumi program: config in, a `GpuStack` and its outputs out."""

import json
from pathlib import Path
from typing import Any

import pulumi
from pulumi.runtime import config as delivered

from gpuyard.base.errors import GpuyardError
from gpuyard.plan import check
from gpuyard.stack.model.cluster_facts import gke_kubeconfig
from gpuyard.stack.model.google_sign_in import lacks_plugin
from gpuyard.stack.spec.base import Secure
from gpuyard.stack.spec.config import PREFIX, SECRET, StackConfig, secret_findings
from gpuyard.stack.spec.project import Project
from pulumi_gpuyard.base.component import as_message
from pulumi_gpuyard.base.lookups import for_the_state, lookups
from pulumi_gpuyard.program.stack import GpuStack


def main() -> GpuStack:
    """Checks the stack's config as `gpuyard check` does, and registers it. A refusal registers nothing."""
    with as_message():
        config, secrets = _read_config()
        checked = check(config)
        plan = checked.plan()
        for finding in checked.findings:
            pulumi.log.warn(str(finding))
        if plan.cluster.has_cloud and lookups().deploying and lacks_plugin(for_the_state(gke_kubeconfig("", ""))):
            raise GpuyardError(
                "gke-gcloud-auth-plugin is not on PATH, so the cluster could be created but not used. "
                "Install it: gcloud components install gke-gcloud-auth-plugin"
            )
        stack = GpuStack("gpuyard", plan, secrets=secrets)
    for name, value in stack.outputs.items():
        pulumi.export(name, value)
    return stack


def _read_config() -> tuple[StackConfig, dict[str, pulumi.Output[str]]]:
    """Returns the stack's config and its secrets.

    The values are those that Pulumi delivered. The files add line numbers, and what Pulumi altered on the way.
    """
    stack, project = pulumi.get_stack(), Project.find(Path.cwd())
    file = project.stack_files().get(stack) if project else None
    if file:
        config = StackConfig.load(file, project)
        config.findings = [finding for finding in config.findings if finding.rule != "environment"]
        config.findings += secret_findings(config)
    else:
        config = StackConfig(Project.named(pulumi.get_project(), project.root if project else Path.cwd()), stack)
    written, config.sections, secrets = config.sections, {}, {}
    for key, text in (delivered.get_config_env() | delivered.CONFIG.get()).items():
        section = key.removeprefix(PREFIX)
        if key == "gcp:project":
            config.sections[key] = text
        elif section == key:
            continue
        elif not delivered.is_config_secret(key):
            config.sections[section] = _decode(text)
        elif section == "secrets" and isinstance(values := _decode(text), dict):
            secrets = {name: pulumi.Output.secret(str(value)) for name, value in values.items()}
            config.sections[section] = {name: Secure() for name in values}
        else:
            # The decrypted values stay out of the plan, so that no finding can quote one.
            config.sections[section] = written.get(section)
            if not any(finding.rule == SECRET.name and finding.path[0] == section for finding in config.findings):
                fix = f"keep secrets under secrets: {config.secret_command('NAME')}"
                config.findings.append(SECRET.error((section,), "this section holds a secure value", fix))
    return config, secrets


def _decode(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text
