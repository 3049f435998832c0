"""A registry has the keys of its kind, and an image to build has a folder, a Dockerfile and a registry."""

import re
from collections.abc import Iterator

from gpuyard.base.findings import Edit, Finding, Rule
from gpuyard.base.keys import KeyPath
from gpuyard.base.text import listing
from gpuyard.stack.model.plan import BuildPlan, Draft
from gpuyard.stack.rules.code import held_back
from gpuyard.stack.spec.entries import BAD_VALUE, MISSING_KEY

BUILD = Rule("image-build", "An image to build needs a folder of up to 4 GB, a Dockerfile and a registry.", fatal=True)

_PREFIX = r"(localhost|[-A-Za-z0-9.]+(\.[-A-Za-z0-9]+|:\d+))(:\d+)?(/[a-z0-9]+([-._]+[a-z0-9]+)*)*"


def check(plan: Draft) -> Iterator[Finding]:
    pushed_to = {build.registry.key for build in plan.builds.values() if build.registry}
    pushed_to |= {store.registry.key for store in plan.code_stores() if store.registry}
    for key, registry in plan.registries.items():
        spec, written = registry.spec, registry.spec.written()
        for name in ("server", "username", "passwordSecret"):
            at = ("registries", key, name)
            if spec.kind == "private" and name not in written:
                yield MISSING_KEY.error(at, "a private registry needs this key", "add it")
            elif spec.kind != "private" and name in written:
                yield BAD_VALUE.error(
                    at,
                    "this key is only for a private registry; "
                    "nodes pull from Artifact Registry with their Google account",
                    edit={at: None},
                )
        if spec.server and (spec.mirror or key in pushed_to) and not re.fullmatch(_PREFIX, spec.server):
            at, meant = ("registries", key, "server"), re.sub(r"^\w+://|(/v[12])?/$", "", spec.server).lower()
            message = "images are named after this, so it is a host with an optional port and lower-case path"
            edit: Edit | None = {at: meant} if re.fullmatch(_PREFIX, meant) else None
            yield BAD_VALUE.error(at, message, "" if edit else "write it like registry.example.com/team", edit)
    mirrors = [key for key, registry in plan.spec.registries.items() if registry.mirror]
    for key in mirrors[1:]:
        at = ("registries", key, "mirror")
        yield BAD_VALUE.error(at, f"a stack can have only one mirror, and {mirrors[0]} is already one", edit={at: None})
    for path, build in plan.builds.items():
        yield from _build(plan, path, build)


def _build(plan: Draft, path: KeyPath, build: BuildPlan) -> Iterator[Finding]:
    context, at = build.context, (*path, "build")
    if context.problem:
        smaller = f"most of it is in {context.largest}: list what the image does not need in .dockerignore"
        fix = smaller if context.largest else "name the folder of the Dockerfile, relative to Pulumi.yaml"
        yield BUILD.error(at, f"{build.spec.build} {context.problem}", fix)
    elif build.recipe is None:
        message = f"{build.spec.build} has no {build.spec.dockerfile or 'Dockerfile'} that can be read"
        yield BUILD.error(at, message, "add it, or name another file in image.dockerfile")
    for report, message, names in held_back(context):
        yield report(at, message, f"list it in .dockerignore; to build with a file on purpose, add !{names[0]} there")
    declared, at = plan.spec.declared("registries"), (*path, "registry")
    if not build.spec.registry and len(declared) > 1:
        yield BUILD.error(at, f"say which registry the image goes to: {listing(declared)}", edit={at: declared[0]})
    elif not build.spec.registry and not declared:
        kind = "artifact-registry" if plan.cluster.has_cloud else "private"
        yield BUILD.error(at, "a built image needs a registry", f"declare one of kind {kind} under gpuyard:registries")
