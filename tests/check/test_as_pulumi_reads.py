"""Odd YAML is refused, or read as the real Pulumi reads it."""

import json
import os
import subprocess

import pytest

from gpuyard.base.findings import StackRefused
from gpuyard.sandbox.tools import control_plane_tools
from gpuyard.stack.spec.config import StackConfig
from tests.support import make_project


def section(text):
    return f"config:\n  gpuyard:a: {text}\n"


READ = [
    "%YAML 1.1\n---\n" + section("{a: 1}") + "---\n",
    section("[1000000, 9007199254740993, -5, -0, true, null, yes, 1:30, 0806, 010, 0x10, 1_000, 1e-6, 2.0]"),
    section('{1: a, true: b, c: !!int "5", d: !!float 1, e: !Ref 12, f: ! 12, g: !!str 010}'),
    section('{a: &x {k: 1}, b: &y {k: 2, j: 2}, c: {<<: [*x, *y]}, d: {"<<": *x}}'),
    section(r'{a: "a\\/b", b: "what?", c: http://x:1/y, d: ' + r"'\/'}"),
    section("\n    url: http://x/?a=b"),
    "config:\n  gpuyard:config:a: {b: 1}\n",
]
REFUSED = {
    section("{a: &x {k: 1}, b: &y {j: 2}, c: {<<: *x, <<: *y}}"): "<<: [*first, *second]",
    "%YAML 1.2\n---\n" + section("{a: 1}"): "%YAML",
    "---\n---\n" + section("{a: 1}"): "only the first YAML document",
    section("{010: a}"): "the key 010 as 8",
    section("{a: !!binary aGk=}"): "remove the tag",
    section("{a: !!int x}"): "remove the tag",
    section(r'{a: "a\/b"}'): "the slash alone",
    section("{a: http://x/?a=b}"): "unquoted '?'",
    "config:\n  gpuyard:a:b: 1\n": "NAMESPACE:NAME",
}


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    """Writes a stack file. Returns it, and the section that Pulumi delivers from it, if any."""
    project = make_project(root := tmp_path_factory.mktemp("project"))
    env = os.environ | {"PULUMI_BACKEND_URL": f"file://{root}", "PULUMI_HOME": str(root / "home")}
    env |= {"PULUMI_CONFIG_PASSPHRASE": "", "PULUMI_SKIP_UPDATE_CHECK": "1"}

    def pulumi(*args):
        return subprocess.run([control_plane_tools() / "pulumi", *args], cwd=root, env=env, capture_output=True)

    pulumi("stack", "init", "dev").check_returncode()

    def read(text):
        (file := project.root / "Pulumi.dev.yaml").write_text(text)
        return file, json.loads(pulumi("config", "--json").stdout or "{}").get("gpuyard:a", {}).get("objectValue")

    return read


@pytest.mark.parametrize("text", READ, ids=range(len(READ)))
def test_it_is_read_alike(both, text):
    file, theirs = both(text)
    ours = StackConfig.load(file).sections["a"]
    # Pulumi's own listing rounds whole numbers to floats, though it delivers them whole.
    assert json.loads(json.dumps(ours), parse_int=float) == json.loads(json.dumps(theirs), parse_int=float)


@pytest.mark.parametrize("text", REFUSED, ids=range(len(REFUSED)))
def test_what_pulumi_refuses_or_misreads_is_refused(both, text):
    file, theirs = both(text)
    assert theirs in (None, {"8": "a"}, {"a": "hi"})
    with pytest.raises(StackRefused) as refusal:
        StackConfig.load(file)
    assert REFUSED[text] in str(refusal.value)
