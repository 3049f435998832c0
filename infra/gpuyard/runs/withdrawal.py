"""Keeps a submit and an update from passing each other.

An update first notes on each publication what it takes away, and then looks for runs that use that. A submit first
writes its record, and then reads the note. So one of them sees the other, and no run is accepted and then killed.
"""

import json
from collections.abc import Collection
from typing import TYPE_CHECKING

from gpuyard.agent.api import annotations_of, unless
from gpuyard.agent.submission import Submission
from gpuyard.base.errors import GpuyardError
from gpuyard.base.text import listing
from gpuyard.clients.kube import Kube, Unreachable, url
from gpuyard.migrations.provisions import as_key
from gpuyard.runs.connections import user_of
from gpuyard.runs.stop import stop
from gpuyard.stack.model.names import PUBLICATION, digest
from gpuyard.stack.model.publication import KEY, Publication
from gpuyard.stack.resolve.provisions import in_words, used_by

if TYPE_CHECKING:
    from gpuyard.runs.proposal import Proposal

_NOTE = "gpuyard.io/withdrawn"
"""A hash of the publication, and the things. It lapses when the update publishes anew."""


def withdraw(kube: Kube, namespace: str, name: str, things: Collection[str]) -> None:
    """Notes what an update is about to take away from a publication's namespace. With nothing, it lifts the note."""
    found = kube.get("configmaps", name, namespace)
    if found and (things or _NOTE in annotations_of(found)):
        note = json.dumps([digest(found.get("data")), sorted(things)]) if things else None
        unless(404, kube, "PATCH", url("configmaps", namespace, name), {"metadata": {"annotations": {_NOTE: note}}})


def require_offered(kube: Kube, proposal: "Proposal") -> None:
    """Raises GpuyardError if an update has taken away something that the runs use, or is about to."""
    cluster, uses = proposal.plan.cluster, used_by(proposal.plan, proposal.workload)
    if not proposal.published.takes_runs:
        return
    if found := kube.get("configmaps", cluster.object_name(PUBLICATION), cluster.namespace):
        offered = set(map(as_key, Publication.from_text(found["data"][KEY]).provides))
        about, things = json.loads(annotations_of(found).get(_NOTE, '["", []]'))
        lost = [each for each in uses if each not in offered or (about == digest(found["data"]) and each in things)]
    else:
        lost = uses if cluster.team else []
    if lost:
        what = listing(in_words([each for each in lost if each.startswith("template ")] or lost), "and")
        raise GpuyardError(
            f"An update of {proposal.published.stack} is changing or taking away {what}. Nothing was started.",
            "Try again when it has finished. If none is under way, ask the administrator to run pulumi up again.",
        )


def confirm(kube: Kube, proposal: "Proposal", submission: Submission, indexes: list[int]) -> None:
    """Asks again once the record is written. If an update has begun meanwhile, it stops the runs, and raises."""
    try:
        require_offered(kube, proposal)
    except Unreachable:
        return  # the record is written, and the keeper goes on from there
    except GpuyardError:
        stop(kube, submission, indexes, user_of(kube))
        raise
