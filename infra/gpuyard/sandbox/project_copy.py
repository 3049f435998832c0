"""The user's project as a sandbox runs it: their program, on copies of their stack files and an empty state."""

import json
import os
import shlex
import sys
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from gpuyard.base.errors import GpuyardError
from gpuyard.base.findings import StackRefused
from gpuyard.clients.tool_cache import cache_dir
from gpuyard.sandbox import tools
from gpuyard.sandbox.scratch import Scratch
from gpuyard.stack.model.google_sign_in import KEYS
from gpuyard.stack.model.names import SANDBOX_VARIABLE
from gpuyard.stack.source.git import copy_git_settings
from gpuyard.stack.spec.project import Project
from gpuyard.stack.spec.yamlfile import read_yaml

# Pulumi's output for this passphrase. Deriving the key anew would take a second for each stack.
_PASSPHRASE = "sandbox"
_SALT = "v1:FlhzPDeC1rI=:v1:b8enWl6fhC14KPbE:bl8CCD+0g/Lnqu+1o7YQkfAL6lzVPg=="
_ENCRYPTED_PLACEHOLDER = "v1:0M1VNKqmyvFLfmF+:JvArCF5qJeTddKSSwB4JsBGmN/Ms30etV+M5Z4VdgUSykUY="
PLACEHOLDER = "sandbox-placeholder"

_KUBERNETES_SDK = metadata.version("pulumi-kubernetes")
_INHERITED = ("TERM", "COLORTERM", "NO_COLOR", "LANG", "LC_ALL", "TZ", "USER", "SHELL", "PYTHONPATH", "COLUMNS")


class ProjectCopy:
    """The copy of the project.

    `env` is all that a command inherits, so no credential, kubeconfig or Pulumi login of the user's gets in.
    """

    def __init__(self, scratch: Scratch, project: Project, stacks: dict[str, Path], charts: dict[str, Path]) -> None:
        self._scratch, self._project, self._charts = scratch, project, charts
        self.root, self.bin = scratch.folder("project"), scratch.folder("bin")
        self.kubeconfig = scratch.path / "kubeconfig"
        configured = str(project.settings.get("stackConfigDir") or "").strip("/")
        self.stack_dir = self.root / (configured if configured.isidentifier() or not configured else "sandbox-stacks")
        self.stack_dir.mkdir(exist_ok=True)
        for entry in project.root.iterdir():
            if not (self.root / entry.name).exists() and not entry.match("Pulumi.*") and entry.name != ".git":
                (self.root / entry.name).symlink_to(entry)
        self._copy_settings()
        state = scratch.folder("state", ".pulumi", "stacks", project.name)
        (state.parents[1] / "meta.yaml").write_text("version: 1\n")
        for name, file in stacks.items():
            self.copy_stack(file, name)
            checkpoint = {"version": 3, "checkpoint": {"stack": f"organization/{project.name}/{name}"}}
            (state / f"{name}.json").write_text(json.dumps(checkpoint))
        self._install_programs()
        copy_git_settings(project.root, Path(scratch.env["HOME"]) / ".gitconfig")
        self.env = {name: os.environ[name] for name in _INHERITED if name in os.environ} | scratch.env
        self.env |= {
            SANDBOX_VARIABLE: str(scratch.path),
            "GPUYARD_CACHE": str(cache_dir()),
            "PATH": os.pathsep.join(
                [str(self.bin), str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)]
            ),
            "GPUYARD_KUBERNETES_SDK": _KUBERNETES_SDK,
            "KUBECONFIG": str(self.kubeconfig),
            "PULUMI_HOME": str(scratch.folder("pulumi")),
            "PULUMI_BACKEND_URL": f"file://{scratch.path / 'state'}",
            "PULUMI_CONFIG_PASSPHRASE": _PASSPHRASE,
            "PULUMI_PYTHON_CMD": str(self.bin / "pulumi-python"),
            "PULUMI_SKIP_UPDATE_CHECK": "true",
            "PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION": "true",
            "PYTHONPYCACHEPREFIX": str(cache_dir() / "bytecode"),  # so that none is written into the user's folders
        }

    def copy_stack(self, source: Path, name: str) -> None:
        """Edits the YAML's nodes, not its values, so that Pulumi reads each scalar as it would in the original."""
        target = self.stack_dir / f"Pulumi.{name}.yaml"
        try:
            read_yaml(source)
            top = yaml.compose(source.read_bytes())
        except (StackRefused, yaml.YAMLError):
            top = None
        if not isinstance(top, MappingNode):
            target.write_bytes(source.read_bytes() if source.is_file() else b"")
            return
        for key in ("secretsprovider", "encryptedkey", "environment"):
            _put(top, key, None)
        _put(top, "encryptionsalt", _SALT)
        shared = self._project.settings.get("config")
        inherits_operators = isinstance(shared, dict) and "gpuyard:operators" in shared
        if isinstance(config := _get(top, "config"), MappingNode):
            _sign_out(config)
            self._redirect({key.value: value for key, value in config.value}, None if inherits_operators else config)
        target.write_text(yaml.serialize(top, allow_unicode=True, width=10**6), "utf-8")

    def script(self, path: Path, *lines: str) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("\n".join(["#!/bin/sh", *lines, ""]))
        path.chmod(0o755)

    def plugin(self, name: str, version: str) -> Path:
        return self._scratch.folder("pulumi", "plugins", f"resource-{name}-v{version}") / f"pulumi-resource-{name}"

    def _copy_settings(self) -> None:
        assert self._project.document
        top = yaml.compose(Path(self._project.document.file).read_bytes())
        if not isinstance(top, MappingNode):
            raise GpuyardError(f"{self._project.document.file} is not a Pulumi project. Give it a name and a runtime.")
        for key in ("backend", "plugins", "packages"):
            _put(top, key, None)
        _put(top, "runtime", "python")
        _put(top, "stackConfigDir", self.stack_dir.name if self.stack_dir != self.root else None)
        if isinstance(config := _get(top, "config"), MappingNode):
            _sign_out(config)
            self._redirect(
                {key.value: _get(value, "value") or _get(value, "default") for key, value in config.value}, None
            )
        (self.root / "Pulumi.yaml").write_text(yaml.serialize(top, allow_unicode=True), "utf-8")

    def _redirect(self, sections: dict[str, Node | None], config: MappingNode | None) -> None:
        """Points the config at the sandbox's cluster, charts and placeholder secrets.

        `config` is where to add an operators section if there is none.
        """
        for node in (each for section in sections.values() for each in _walk(section)):
            if isinstance(node, MappingNode) and [key.value for key, _ in node.value] == ["secure"]:
                _put(node, "secure", _ENCRYPTED_PLACEHOLDER)
        cluster = sections.get("gpuyard:cluster")
        if isinstance(cluster, MappingNode) and _get(cluster, "context"):
            _put(cluster, "context", "sandbox")
            _put(cluster, "kubeconfig", str(self.kubeconfig))
        for node in _walk(sections.get("gpuyard:workloads")):
            code = _get(node, "code") if _get(node, "kind") else None
            for folder in (code, _get(code, "path"), _get(_get(node, "image"), "build")):
                if isinstance(folder, ScalarNode) and folder.value:
                    folder.value, folder.style = str(self._project.root / folder.value), '"'
        charts = sections.get("gpuyard:charts")
        for _, chart in charts.value if isinstance(charts, MappingNode) else ():
            self._redirect_chart(chart)
        operators = sections.get("gpuyard:operators")
        if not isinstance(operators, MappingNode) and config:
            operators = _mapping(config, "gpuyard:operators")
        if isinstance(operators, MappingNode):
            for key, chart in self._charts.items():
                _put(_mapping(operators, key), "chart", str(chart))

    def _redirect_chart(self, chart: Node) -> None:
        """Points a chart at its own folder. A sandbox fetches nothing, so any other chart becomes an empty one."""
        if not isinstance(chart, MappingNode) or not isinstance(source := _get(chart, "chart"), ScalarNode):
            return
        folder = self._project.root / source.value
        if _get(chart, "repository") or "://" in source.value:
            folder = self._scratch.folder("charts", "empty")
            (folder / "Chart.yaml").write_text("{apiVersion: v2, name: empty, version: 0.0.0}\n")
            for key in ("repository", "version"):
                _put(chart, key, None)
        _put(chart, "chart", str(folder))

    def _install_programs(self) -> None:
        for name in ("pulumi", "kubectl"):
            (self.bin / name).symlink_to(tools.control_plane_tools() / name)
        provider = tools.kubernetes_provider()
        # The one provider stands in for the version that the installed SDK asks for, too.
        for version in {tools.PROVIDER_VERSION, _KUBERNETES_SDK}:
            self.plugin("kubernetes", version).symlink_to(provider)
        python = shlex.quote(sys.executable)
        self.script(self.bin / "gpuyard", f'exec {python} -P -m gpuyard "$@"')
        # Pulumi asks pip which plugins to download. There are none to be had here, and there may be no pip.
        self.script(self.bin / "pulumi-python", '[ "$1 $2" = "-m pip" ] && exec echo []', f'exec {python} "$@"')


def _get(node: Node | None, key: str) -> Node | None:
    return (
        next((value for name, value in node.value if name.value == key), None)
        if isinstance(node, MappingNode)
        else None
    )


def _sign_out(config: MappingNode) -> None:
    """Removes the keys that sign in to Google, so that the sandbox's own token is used."""
    for key in KEYS:
        _put(config, f"gcp:{key}", None)


def _put(node: MappingNode, key: str, value: str | Node | None) -> None:
    def text(content: str) -> ScalarNode:
        return ScalarNode("tag:yaml.org,2002:str", content)

    node.value = [pair for pair in node.value if pair[0].value != key]
    if value is not None:
        node.value.append((text(key), text(value) if isinstance(value, str) else value))


def _mapping(parent: MappingNode, key: str) -> MappingNode:
    """Returns a copy of the one that is there, which may be an alias of another."""
    old = _get(parent, key)
    node = MappingNode("tag:yaml.org,2002:map", list(old.value) if isinstance(old, MappingNode) else [])
    _put(parent, key, node)
    return node


def _walk(node: Node | None) -> Iterator[Node]:
    if node:
        yield node
    if isinstance(node, MappingNode | SequenceNode):
        for item in node.value:
            yield from _walk(item[1] if isinstance(node, MappingNode) else item)
