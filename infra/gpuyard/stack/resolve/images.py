"""Resolves images: the name of one that is built, and the name that an outside one has in the mirror."""

import os
import re
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import TypeVar

from gpuyard.base.keys import KeyPath
from gpuyard.stack.model.names import digest
from gpuyard.stack.model.plan import BuildPlan, CodeStore, Draft, Mirror, RegistryPlan
from gpuyard.stack.source.code import Code, Readers
from gpuyard.stack.spec.workloads import Build, Pod, Workload

P = TypeVar("P", bound=Pod)
W = TypeVar("W", bound=Workload)


def resolve_builds(plan: Draft, readers: Readers) -> dict[KeyPath, BuildPlan]:
    """Returns the images to build, by the key that asks for each. A folder that several keys name is read once."""
    read = cache(readers.context)
    return {
        ("workloads", key, *below, "image"): _build(plan, pod.image, read)
        for key, workload in plan.spec.enabled.items()
        for below, pod in {(): workload, **workload.parts()}.items()
        if isinstance(pod.image, Build)
    }


def with_references(spec: W, path: KeyPath, builds: dict[KeyPath, BuildPlan]) -> W:
    """Returns a workload in which each image to build is replaced by the reference that it will have."""
    parts = {below: _with_reference(part, (*path, *below), builds) for below, part in spec.parts().items()}
    return _with_reference(spec.with_parts(parts), path, builds)


def _with_reference(pod: P, path: KeyPath, builds: dict[KeyPath, BuildPlan]) -> P:
    build = builds.get((*path, "image"))
    return pod.model_copy(update={"image": build.reference}) if build else pod


def resolve_mirror(
    registries: dict[str, RegistryPlan], builds: dict[KeyPath, BuildPlan], code: CodeStore | None
) -> Mirror | None:
    """Returns the stack's mirror, if it has one. An image that the stack itself pushes is never copied there."""
    registry = next((each for each in registries.values() if each.spec.mirror), None)
    if not registry:
        return None
    inside = [f"{each.url}/" for each in registries.values() if each is registry or each.spec.kind != "private"]
    inside += [f"{code.place}:"] if code and code.registry else []
    return Mirror(registry, (*inside, *(each.reference for each in builds.values())))


def repository(plan: Draft, registry: RegistryPlan, *words: str) -> str:
    """Returns where this project's own images go. Docker Hub and some others allow one level below a user's name."""
    name = "-".join(re.findall(r"[a-z0-9]+", " ".join((plan.config.project.name, *words)).lower())) or "image"
    return f"{registry.url}/{name}"


def _build(plan: Draft, spec: Build, read: Callable[[Path, Path | None], Code]) -> BuildPlan:
    folder = plan.config.project.root / spec.build
    names = [spec.dockerfile] if spec.dockerfile else ["Dockerfile", "Containerfile"]
    dockerfile = _first_file(folder / name for name in names) or folder / names[0]
    ignore_file = _first_file(
        [Path(f"{dockerfile}.dockerignore"), folder / ".containerignore", folder / ".dockerignore"]
    )
    context = read(folder, ignore_file)
    try:
        recipe = dockerfile.read_bytes() if _first_file([dockerfile]) else None
    except OSError:
        recipe = None
    only = next(iter(plan.registries)) if len(plan.registries) == 1 else ""
    registry = plan.registries.get(spec.registry or only)
    tag = digest(context.digest, recipe and recipe.hex(), spec.args, spec.platform, length=20)
    reference = f"{repository(plan, registry) if registry else 'no-registry'}:{tag}"
    return BuildPlan(spec, reference, registry, context, dockerfile, recipe)


def _first_file(paths: Iterable[Path]) -> Path | None:
    return next((path for path in paths if os.path.isfile(path)), None)
