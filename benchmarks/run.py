"""Every speed target, each as a ratio from one run: python -m benchmarks.run [NAME...]. It needs root."""

import compileall
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.chain import chains
from gpuyard.plan import check_file
from gpuyard.sandbox.scratch import Scratch
from gpuyard.sandbox.session import Sandbox
from gpuyard.sandbox.tools import install_once
from pulumi_gpuyard.inventory import inventory
from tests.ops.sshd import Servers
from tests.support import BASE, PROJECT, ROOT, STACKS, make_project

GPUYARD = str(Path(sys.executable).with_name("gpuyard"))
CHECK = [GPUYARD, "check", "-s", "gpu-dev"]
XPK = "xpk==1.16.0"
Row = tuple[str, str, str]


class Sample(NamedTuple):
    seconds: float
    megabytes: float


def side_by_side(commands: Sequence[Sequence[object]], rounds: int, **options: Any) -> list[Sample]:
    """Medians of runs taken in turn, after one round to warm up. Memory is that of the largest process."""
    samples: list[list[Sample]] = [[] for _ in commands]
    for _ in range(rounds + 1):
        for argv, own in zip(commands, samples, strict=True):
            measured = [sys.executable, "-S", "-c", _MEASURE, *map(str, argv)]
            done = subprocess.run(measured, capture_output=True, text=True, **{"cwd": ROOT, **options})
            if done.returncode:
                sys.exit(f"{argv} failed:\n{done.stderr[-2000:]}")
            own.append(Sample(*map(float, done.stdout.split())))
    return [Sample(*map(statistics.median, zip(*own[1:], strict=True))) for own in samples]


# A child starts with its parent's peak memory, so each command is started by a small process of its own.
_MEASURE = """
import os, sys, time
started = time.perf_counter()
child = os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=[(os.POSIX_SPAWN_DUP2, 2, 1)])
_, status, usage = os.wait4(child, 0)
print(time.perf_counter() - started, usage.ru_maxrss / 1024)
sys.exit(bool(status))
"""


def ratio(ours: float, theirs: float, unit: str = "s") -> str:
    return f"{ours / theirs:.2f} ({ours:.2f} {unit} against {theirs:.2f} {unit})"


def check() -> Iterator[Row]:
    imports = [sys.executable, "-c", "import typer, yaml; from pydantic import BaseModel"]
    ours, bare = side_by_side([CHECK, imports], 41)
    yield "`check` of gpu-dev against importing typer, yaml and pydantic", "1.5", ratio(ours.seconds, bare.seconds)


def xpk() -> Iterator[Row]:
    def install(folder: Path) -> None:
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "--quiet", XPK], check=True)

    program = install_once(XPK, f"Installing {XPK}", install) / "bin/xpk"
    flags = "--dry-run --project=my-project --zone=europe-west4-a --cluster=c"
    flags += " --device-type=a100-40gb-2 --num-nodes=2 --on-demand"
    offline = ["unshare", "--net"]
    with tempfile.TemporaryDirectory() as home:
        commands = [[*offline, *CHECK], [*offline, program, "cluster", "create", *flags.split()]]
        ours, theirs = side_by_side(commands, 5, env=os.environ | {"HOME": home})
    yield (
        f"`check` of gpu-dev against the dry run of {XPK}, with no network",
        "0.5",
        ratio(ours.seconds, theirs.seconds),
    )
    yield "its memory", "80 MB", f"{ours.megabytes:.0f} MB"


def preview() -> Iterator[Row]:
    """The bare program imports the same SDK modules, and registers the same inputs with no dependency among them."""
    resources = [
        (urn.split("::")[2].rpartition("$")[2], each["inputs"])
        for urn, each in inventory(check_file(STACKS["gpu-dev"]).plan()).items()
    ]
    google = [token.split(":") for token, _ in resources if token.startswith("gcp:")]
    classes = {f"pulumi_gcp.{module.split('/')[0]}.{name}" for _, module, name in google}
    rest = [each for each in resources if not each[0].endswith((":Cluster", ":kubernetes"))]
    bare = f"""
import pulumi, pulumi_gcp, pulumi_kubernetes
pulumi_kubernetes.helm.v3.Release, {", ".join(sorted(classes))}  # the SDKs load a module at its first use
provider = pulumi_kubernetes.Provider("p", kubeconfig=pulumi_gcp.container.Cluster("c", location="x").endpoint)
for index, (token, inputs) in enumerate({rest!r}):
    options = pulumi.ResourceOptions(provider=provider if "kubernetes:" in token else None)
    pulumi.CustomResource(token, f"r{{index}}", inputs, options)
"""
    with Sandbox(PROJECT, {"gpu-dev": STACKS["gpu-dev"]}) as box:
        other = box.scratch.path / "bare"
        shutil.copytree(box.copy.root, other, symlinks=True, ignore=shutil.ignore_patterns("__main__.py"))
        (other / "__main__.py").write_text(bare)
        commands = [["pulumi", "preview", "-s", "gpu-dev", "-C", folder] for folder in (box.copy.root, other)]
        ours, theirs = side_by_side(commands, 3, env=box.copy.env)
    yield "`pulumi preview` of gpu-dev against a bare program", "1.10", ratio(ours.seconds, theirs.seconds)


def scale() -> Iterator[Row]:
    def stack(pools: int) -> dict[str, Any]:
        workloads = {f"w{n}": {"kind": "job", "image": "x", "pool": f"p{n % pools}"} for n in range(pools * 10)}
        return BASE | {"pools": {f"p{n}": {"gpu": "l4"} for n in range(pools)}, "workloads": workloads}

    with tempfile.TemporaryDirectory() as folder:
        project = make_project(Path(folder), large=stack(50), small=stack(5))
        results = {
            "`check`": side_by_side([[GPUYARD, "check", "-s", name] for name in ("large", "small")], 5, cwd=folder)
        }
        with Sandbox(project, project.stack_files()) as box:
            commands = [["pulumi", "preview", "-s", name] for name in ("large", "small")]
            results["preview"] = side_by_side(commands, 1, cwd=box.copy.root, env=box.copy.env)
    for what, (large, small) in results.items():
        yield (
            f"{what} of 50 pools and 500 workloads against a tenth",
            "11" + "; 2 s" * (what != "preview"),
            ratio(large.seconds, small.seconds),
        )
        yield "its memory", "11", ratio(large.megabytes, small.megabytes, "MB")


def waits() -> Iterator[Row]:
    for command, (ours, unavoidable) in chains(inventory(check_file(STACKS["gpu-dev"]).plan())).items():
        yield f"the longest chain of waits in `{command}` against the unavoidable one", "1.05", ratio(ours, unavoidable)


def rehearse() -> Iterator[Row]:
    (ours,) = side_by_side([[GPUYARD, "rehearse", "-s", "gpu-dev"]], 1)
    yield "warm `rehearse` of gpu-dev", "45 s", f"{ours.seconds:.0f} s"


def hosts() -> Iterator[Row]:
    with closing(Scratch()) as scratch:
        servers = Servers(scratch, 32)
        files = [servers.hostfile(servers.ports[:count]) for count in (32, 1)]
        many, one = side_by_side(
            [[GPUYARD, "hosts", "exec", "-H", file, *servers.options, "--", "sleep", "1"] for file in files], 3
        )
    yield "`hosts exec` of `sleep 1` on 32 local SSH hosts against one", "3", ratio(many.seconds, one.seconds)


if __name__ == "__main__":
    for package in ("infra", "components"):  # as pip does for an installed package
        compileall.compile_dir(ROOT / package, quiet=1)
    print("| What | At most | Measured |\n|---|---|---|")
    for benchmark in (check, xpk, preview, scale, waits, rehearse, hosts):
        if benchmark.__name__ in sys.argv[1:] or not sys.argv[1:]:
            for row in benchmark():
                print(f"| {' | '.join(row)} |", flush=True)
