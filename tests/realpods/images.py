"""Images that are a few links and files: every container gets this machine's /usr and the tool cache, read-only."""

import hashlib
import io
import json
import tarfile

from gpuyard.sandbox import tools
from gpuyard.stack.manifests import front
from gpuyard.stack.resolve.operators import VERSIONS
from tests.realpods import software

PYTHON = "python:3.12-slim"
RAY = f"rayproject/ray:{software.RAY}"
"""Runs as user 1000, like the official one."""
PAUSE = "gpuyard.test/pause:1"
_OTHERS = (
    f"docker.io/library/{PYTHON}",
    "docker.io/library/redis:8.2",
    f"docker.io/library/{front.IMAGE}",
    "docker.io/library/caddy:2.11-alpine",  # for release 0.2.0
    "ghcr.io/mlflow/mlflow:v3.10.1",
    "registry.k8s.io/kubectl:v1.34.3",
    "quay.io/kuberay/operator:v1.6.0",
)


def environment(*path):
    return [
        f"PATH={':'.join(map(str, path))}",
        "HOME=/home/user",
        "LANG=C.UTF-8",
        "OMP_NUM_THREADS=1",
        # With a file in `system`, these keep Ray from asking cloud metadata addresses and from reporting usage.
        "RAY_USAGE_STATS_ENABLED=0",
        "RAY_USAGE_STATS_REPORT_URL=disabled",
        "MLFLOW_DISABLE_TELEMETRY=true",
    ]


def system():
    """The files of every image."""
    return {
        **dict.fromkeys(("tmp", "home/user")),
        **{name: f"usr/{name}" for name in ("bin", "sbin", "lib", "lib64")},
        "manager": str(tools.go_program(tools.OPERATORS["kuberay"]) / "kuberay"),
        "etc/passwd": b"root:x:0:0::/home/user:/bin/bash\nray:x:1000:100::/home/user:/bin/bash\n",
        "etc/group": b"root:x:0:\nusers:x:100:\n",
        "home/user/ray_bootstrap_config.yaml": b"{}\n",
        "busybox": (software.debian() / "bin/busybox").read_bytes(),
    }


def write_archive(file):
    path = [software.python() / "bin", software.code_server() / "bin", tools.control_plane_tools(), software.caddy()]
    env = environment(*path, "/usr/bin")
    configs = {
        _OTHERS: {"Env": env, "Entrypoint": ["printf", "<%s>"]},
        (f"docker.io/{RAY}",): {"Env": env, "User": "1000"},
        (PAUSE,): {"Entrypoint": ["/busybox", "sh", "-c", "trap exit TERM; /busybox sleep 999999 & wait"]},
    }
    write_images(file, system(), configs)


def write_kueue(file):
    """Its chart runs /manager too, as a user who is not root."""
    manager = {"manager": str(tools.go_program(tools.OPERATORS["kueue"]) / "kueue")}
    image = f"registry.k8s.io/kueue/kueue:v{VERSIONS['kueue']}"
    write_images(file, system() | manager, {(image,): {"User": "65532"}})


def write_images(file, entries, configs):
    """An archive of images that share one layer. `configs` has the configuration for each tuple of tags."""
    layer = _tar(entries)
    rootfs = {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]}
    files, manifest = {"layer.tar": layer}, []
    for index, (tags, config) in enumerate(configs.items()):
        files[f"{index}.json"] = json.dumps(
            {"os": "linux", "architecture": "amd64", "rootfs": rootfs, "config": config}
        ).encode()
        manifest.append({"Config": f"{index}.json", "RepoTags": tags, "Layers": ["layer.tar"]})
    file.write_bytes(_tar({**files, "manifest.json": json.dumps(manifest).encode()}))


def _tar(entries):
    """None is a folder, text is a link, and bytes are a file."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name, content in entries.items():
            entry = tarfile.TarInfo(name)
            entry.mode = 0o1777 if content is None else 0o755
            if isinstance(content, bytes):
                entry.size = len(content)
            else:
                entry.type, entry.linkname = (tarfile.SYMTYPE, content) if content else (tarfile.DIRTYPE, "")
            tar.addfile(entry, io.BytesIO(content) if entry.size else None)
    return buffer.getvalue()
