"""The names of built and mirrored images, and that nothing is left to pull from outside."""

import json
import os
import re

import pytest

from gpuyard.plan import check, check_file
from gpuyard.plan.needed_images import needed_images
from gpuyard.stack.spec.base import Secure
from gpuyard.stack.spec.config import StackConfig
from pulumi_gpuyard.program.inventory import inventory
from tests.support import BASE, STACKS, checked, edited, gpuyard, make_project, write_files

OWN = "europe-west4-docker.pkg.dev/my-project/own"
BUILT = edited(BASE, {"registries.own.kind": "artifact-registry", "workloads.train.image": {"build": "image"}})
MIRROR = {"kind": "private", "server": "mirror.example.com/ml", "username": "u", "passwordSecret": "p", "mirror": True}


def test_the_tag_and_the_run_follow_what_goes_into_the_image(tmp_path):
    def names(**edits):
        train = checked(edited(BUILT, {f"workloads.train.image.{k}": v for k, v in edits.items()}), tmp_path)
        train = train.plan().workloads["train"]
        return train.pods[0].spec.image, train.run

    write_files(tmp_path / "image", {"Dockerfile": "FROM a", ".dockerignore": "notes\nDockerfile", "x": "1"})
    seen = [names()]
    assert seen[0][0].startswith(f"{OWN}/tests:")
    write_files(tmp_path / "image", {"notes": "ignored", "x": "1", ".env": "A=1"})
    assert names(registry="own") == seen[0]
    for change in ({"x": "2"}, {"Dockerfile": "FROM b"}):
        write_files(tmp_path / "image", change)
        seen.append(names())
    seen += [names(args={"A": 1}), names(platform="linux/arm64")]
    assert len({image for image, _ in seen}) == len({run for _, run in seen}) == 5


@pytest.mark.parametrize(
    ("image", "copy"),
    [
        ("python:3.12", f"{OWN}/docker.io/library/python:3.12"),
        ("docker.io/rayproject/ray", f"{OWN}/docker.io/rayproject/ray"),
        ("Host.example:5000/a/b:c", f"{OWN}/host.example-5000/a/b:c"),
        (f"nvcr.io/nvidia/pytorch@sha256:{'a' * 64}", f"{OWN}/nvcr.io/nvidia/pytorch@sha256:{'a' * 64}"),
        (f"{OWN}/mine:1", f"{OWN}/mine:1"),
    ],
)
def test_a_copy_keeps_the_whole_name(tmp_path, image, copy):
    stack = edited(BUILT, {"registries.own.mirror": True, "workloads.train.image": image})
    make_project(tmp_path, dev=stack)
    images = json.loads(gpuyard("images", "--json", cwd=tmp_path).stdout)["images"]
    (listed,) = (each for each in images if "workloads.train" in each["usedBy"])
    assert (listed["image"], listed["source"]) == (copy, image)


@pytest.mark.parametrize("name", STACKS)
def test_with_a_mirror_every_image_is_pulled_from_it(name):
    """Held to the text of all that the program registers, not to the list that gpuyard keeps."""
    original = check_file(STACKS[name]).plan().config
    sections = edited(original.sections, {"registries.mirror": MIRROR, "secrets.p": Secure()})
    plan = check(StackConfig(original.project, name, sections)).plan()
    text = json.dumps([each["inputs"] for each in inventory(plan).values()], sort_keys=True)
    images = re.findall(r'"image": (?:{"repository": )?"([^"]+)"', text)
    own = tuple(f"{each.url}/" for each in plan.registries.values() if each.spec.kind != "private")
    assert [image for image in images if not image.startswith(("mirror.example.com/ml/", *own))] == []
    assert images
    assert text.count('"image": {') == sum(each.install == "helm" for each in plan.operators.values())


def test_what_the_stack_pushes_elsewhere_is_not_mirrored(tmp_path):
    write_files(tmp_path, {"Dockerfile": "FROM scratch", "weights": os.urandom(1_100_000)})
    stack = {
        "cluster": {"kind": "existing", "context": "c", "codeRegistry": "own"},
        "registries": {"mirror": MIRROR, "own": MIRROR | {"server": "own.example.com", "mirror": False}},
        "secrets": {"p": Secure()},
        "workloads": {"train": {"kind": "job", "image": {"build": ".", "registry": "own"}, "code": "."}},
    }
    hosts = {each.origin: each.image.split("/")[0] for each in needed_images(checked(stack, tmp_path).plan())}
    assert hosts == {"built": "own.example.com", "code": "own.example.com", "mirrored": "mirror.example.com"}
