"""Images that have only the Python packages of the public image whose name they bear, and a pip that adds more.

The usual test images have every package, so a stack that forgets one would pass on them. Pods reach no index, so here
pip installs from a folder of tiny wheels. Each only links to a package in the tool cache and to what that depends on,
under the version that the stack asks for.
"""

import functools
import importlib.metadata
import re
import zipfile

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpuyard.clients.tool_cache import install_once
from gpuyard.stack.model.names import digest
from tests.realpods import images, software

PACKAGES = {
    r"python:3\.\d+": (),
    r"pytorch/pytorch:.+": ("torch", "numpy"),
    rf"rayproject/ray:{re.escape(software.RAY)}-py3\d+(-cpu|-gpu)?": ("ray[default,client]", "numpy"),
}
_SITE = "lib/python3.13/site-packages"


def packages_of(image):
    """None for an image that has no look-alike."""
    return next((packages for pattern, packages in PACKAGES.items() if re.fullmatch(pattern, image)), None)


def load(cluster, image, pip):
    """Gives the cluster's node a look-alike of `image`, in which pip can install the entries of `pip`."""
    prefix, packages = software.python(), ("pip", *packages_of(image))
    entries = images.system() | dict.fromkeys(("venv", "venv/bin", "venv/lib", "venv/lib/python3.13", f"venv/{_SITE}"))
    entries |= {
        "venv/pyvenv.cfg": f"home = {prefix / 'bin'}\ninclude-system-site-packages = false\n".encode(),
        "venv/bin/python": str(prefix / "bin/python"),
        "venv/bin/python3": "python",
        f"venv/{_SITE}/image.pth": "".join(f"{_view(each)}\n" for each in packages).encode(),
    }
    for name, target in (script for each in packages for script in _scripts(each).items()):
        module, function = target.split(":")
        text = f"#!/venv/bin/python\nimport sys\nfrom {module} import {function}\nsys.exit({function}())\n"
        entries[f"venv/bin/{name}"] = text.encode()
    env = [*images.environment("/venv/bin", "/usr/bin"), "PIP_NO_INDEX=1", f"PIP_FIND_LINKS={_wheels(pip)}"]
    config = {"Env": env, "User": "1000" if image.startswith("rayproject/") else "0"}
    name = f"docker.io/{image}" if "/" in image else f"docker.io/library/{image}"
    images.write_images(archive := cluster.scratch.path / "lookalike.tar", entries, {(name,): config})
    cluster.machine.run("ctr", "-n", "k8s.io", "images", "import", archive)


@functools.cache
def _installed():
    found = importlib.metadata.distributions(path=[str(software.python() / _SITE)])
    return {canonicalize_name(each.name): each for each in found}


def _scripts(entry):
    points = _installed()[canonicalize_name(Requirement(entry).name)].entry_points
    return {each.name: each.value for each in points if each.group == "console_scripts"}


def _view(entry):
    """A folder of links to one package and all that it depends on."""

    def link(folder):
        wanted, seen = [Requirement(entry)], set()
        while wanted:
            each = wanted.pop()
            key = (name := canonicalize_name(each.name), *sorted(each.extras))
            if key in seen or name not in _installed():
                continue
            seen.add(key)
            package, extras = _installed()[name], ("", *each.extras)
            needs = map(Requirement, package.requires or ())
            on = [{"extra": extra, "python_version": "3.13", "python_full_version": "3.13.0"} for extra in extras]
            wanted += [need for need in needs if not need.marker or any(map(need.marker.evaluate, on))]
            tops = {line.partition(",")[0].partition("/")[0] for line in (package.read_text("RECORD") or "").split()}
            for top in tops - {"..", "__pycache__"}:
                if not (folder / top).is_symlink():
                    (folder / top).symlink_to(software.python() / _SITE / top)

    return install_once(f"view-{digest(entry, software.python().name, software.PIP)}", f"Linking {entry}", link)


def _wheels(pip):
    def write(folder):
        for entry in pip:
            wanted = Requirement(entry)
            real = _installed()[canonicalize_name(wanted.name)]
            pinned = [each.version for each in wanted.specifier if each.operator == "=="]
            version = pinned[0] if pinned else real.version
            stem = f"{wanted.name.replace('-', '_')}-{version}"
            metadata = ["Metadata-Version: 2.1", f"Name: {wanted.name}", f"Version: {version}"]
            files = {
                f"{wanted.name}.pth": [str(_view(entry))],
                f"{stem}.dist-info/METADATA": metadata + [f"Provides-Extra: {extra}" for extra in wanted.extras],
                f"{stem}.dist-info/WHEEL": ["Wheel-Version: 1.0", "Root-Is-Purelib: true", "Tag: py3-none-any"],
                f"{stem}.dist-info/entry_points.txt": [real.read_text("entry_points.txt") or ""],
                f"{stem}.dist-info/RECORD": [],
            }
            with zipfile.ZipFile(folder / f"{stem}-py3-none-any.whl", "w") as wheel:
                for name, lines in files.items():
                    wheel.writestr(name, "".join(f"{line}\n" for line in lines))

    return install_once(f"wheels-{digest(sorted(pip), software.python().name)}", "Writing wheels of links", write)
