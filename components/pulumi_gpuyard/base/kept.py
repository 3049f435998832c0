"""Applies the teardown decisions in a program: keeps a resource at destroy, takes it back, and reports the guards."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import pulumi

from gpuyard.base.errors import GpuyardError
from gpuyard.plan.guards.storage_edits import not_ours, taken_back_unchanged
from gpuyard.stack.model import google_types
from gpuyard.stack.model.ids import id_of
from gpuyard.stack.model.names import ON_DESTROY_LABEL, OWNER_LABEL
from gpuyard.stack.model.notices import Notice
from gpuyard.stack.model.plan import ClusterPlan
from gpuyard.stack.model.retention import is_labelled_for_deletion
from gpuyard.stack.model.state import Resource
from pulumi_gpuyard.base.diagnostics import for_pulumi, warn
from pulumi_gpuyard.base.lookups import lookups, once

_LABELS = ["labels", "pulumiLabels", "effectiveLabels"]


@dataclass(frozen=True)
class ExistingResource:
    """A resource that exists already."""

    token: str
    id: str
    owner: str
    labels: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def labelled(cls, token: str, id_: str, labels: Mapping[str, str] | None) -> "ExistingResource":
        return cls(token, id_, (labels or {}).get(OWNER_LABEL, ""), labels or {})

    @property
    def in_state(self) -> Resource | None:
        held = (each for each in lookups().state.of_type(self.token) if not each.external)
        return next((each for each in held if self.id in (each.id, id_of(each))), None)

    @property
    def is_in_state(self) -> bool:
        return self.in_state is not None

    def stays(self, keep: bool) -> bool:
        """Tells whether it outlives a destroy once this update has run, if the stack asks for `keep`.

        An old CLI imports it unchanged. It is then deleted only if it is already set up for that: by its label, and
        for a bucket by `forceDestroy`, which an import always leaves off.
        """
        if keep or self.is_in_state or ON_DESTROY_LABEL not in self.labels or lookups().imports_with_edits:
            return keep
        return self.token == google_types.BUCKET or not is_labelled_for_deletion(self.labels)


def retention_options(
    cluster: ClusterPlan, keep: bool, found: ExistingResource | None, inputs: list[str], resized: bool = False
) -> pulumi.ResourceOptions:
    """Returns options that keep a resource at destroy, and import it if an earlier destroy kept it.

    On an old CLI the import ignores `inputs`, and the next update applies any edit. `resized` says that there is one.
    """
    options = pulumi.ResourceOptions(retain_on_delete=found.stays(keep) if found else keep)
    if not found:
        return options
    wanted = cluster.storage_labels(keep) if ON_DESTROY_LABEL in found.labels else {}
    relabelled = not wanted.items() <= found.labels.items()
    labels = _LABELS if found.token.startswith("gcp:") and found.token != google_types.NETWORK else []
    if held := found.in_state:
        # An import records no label as the stack's own. Setting them again would show as a change, and make none.
        just_imported = not held.inputs.get("labels")
        return options.merge(pulumi.ResourceOptions(ignore_changes=labels if just_imported and not relabelled else []))
    if found.owner != cluster.names.owner:
        raise GpuyardError(not_ours(found.id, cluster))
    pulumi.log.info(f"Taking back {found.id}, which an earlier destroy kept.")
    if lookups().imports_with_edits:
        return options.merge(pulumi.ResourceOptions(import_=found.id))
    if relabelled or resized or options.retain_on_delete != keep:
        report([taken_back_unchanged(found.id, still_kept=options.retain_on_delete != keep)])
    return options.merge(pulumi.ResourceOptions(import_=found.id, ignore_changes=[*inputs, *labels]))


def report(notices: Iterable[Notice]) -> None:
    """Raises the notices that stop this run, all in one error. If none does, logs each as a warning, once."""
    found, said = list(notices), once("said", set[str])
    stopping = ("preview and update", "update") if lookups().deploying else ("preview and update",)
    if any(each.stops in stopping for each in found):
        raise GpuyardError(for_pulumi("\n".join(dict.fromkeys(it.text for it in found if it.stops != "nothing"))))
    for notice in found:
        if notice.text not in said:
            said.add(notice.text)
            warn(notice.text)
