"""A `podPatch` must fit Kubernetes's schema of a pod template."""

from collections.abc import Iterator

from gpuyard.base.findings import Finding, Rule
from gpuyard.base.keys import walk
from gpuyard.stack.model.fields import POD_TEMPLATE
from gpuyard.stack.model.plan import Draft
from gpuyard.stack.resolve.fields import read
from gpuyard.stack.resolve.pod_patch import MERGE_KEYS

FORM = Rule("pod-patch-form", "A `podPatch` must fit the types of a pod template.", fatal=True)
POD_PATCH = Rule("pod-patch", "A `podPatch` names only Kubernetes's fields, and must leave a valid pod.")


def check(plan: Draft) -> Iterator[Finding]:
    for _, pod in plan.pods():
        at, patch = pod.at("podPatch"), pod.spec.pod_patch
        if not patch or not all(key in ("metadata", "spec") and isinstance(patch[key], dict) for key in patch):
            continue  # the rules of workloads refuse that
        for each in read(patch, POD_TEMPLATE, at).mistakes:
            yield (POD_PATCH if each.is_unknown_key else FORM).error(each.path, each.message, each.fix, each.edit)
        for path, item in walk(patch, at):
            key = MERGE_KEYS.get(str(path[-2])) if isinstance(path[-1], int) else None
            if key and isinstance(item, dict) and item != {"$patch": "replace"} and not item.get(key):
                own = {(*path, key): "main"} if path[-2] == "containers" and "image" not in item else None
                yield FORM.error(
                    path, f"this entry needs a {key}, which is used to merge it", "" if own else "add it", own
                )
