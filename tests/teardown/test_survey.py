"""What a program concludes from Google's answers, also when it gets none."""

from types import SimpleNamespace

import pytest

from gpuyard.base.errors import GpuyardError
from gpuyard.base.units import TIB
from gpuyard.lifecycle.review.steps import state_of
from gpuyard.stack.model.assets import Asset
from gpuyard.stack.model.names import OWNER_LABEL
from gpuyard.stack.model.state import StackState
from pulumi_gpuyard.base.lookups import NoLookups
from pulumi_gpuyard.gcp.survey import Survey
from pulumi_gpuyard.program.inventory import inventory
from tests.support import BASE, checked, edited

HOME = {"volumes.home": {"kind": "filestore", "name": "home", "onDestroy": "keep"}}
DENIED = GpuyardError("Google answered 403")


def plan(edits=None):
    return checked(edited(BASE, edits or {})).plan()


CLUSTER = plan().cluster
OURS = {OWNER_LABEL: CLUSTER.names.owner}
NETWORK = Asset("network", CLUSTER.names.prefix, project=CLUSTER.project, labels=OURS)


def share(name="home", zone=CLUSTER.zone, labels=OURS, network=NETWORK.name):
    return Asset("filestore", name, zone, CLUSTER.project, labels, TIB, "basic-hdd", network)


@pytest.fixture
def survey(monkeypatch):
    """Makes a survey of a project that has these assets. `failing` kinds cannot be listed."""

    def make(*assets, deployed=None, failing=()):
        def everywhere(kind):
            made.asked.append(kind)
            if kind in failing:
                raise DENIED
            return [each for each in assets if each.kind == kind]

        def find(kind, name, _):
            made.asked.append(kind)
            return next((each for each in assets if (each.kind, each.name) == (kind, name)), None)

        state = state_of(inventory(deployed)) if deployed else StackState()
        monkeypatch.setattr(NoLookups, "state", state)
        made = Survey(CLUSTER, None)
        made.asked, made.warnings, made._google = [], [], SimpleNamespace(everywhere=everywhere, find=find)
        monkeypatch.setattr("pulumi_gpuyard.gcp.survey.report", made.warnings.extend)
        return made

    return make


def test_nothing_is_asked_about_storage_that_the_state_holds(survey):
    found = survey(deployed=plan(HOME))
    assert (list(found.plan_notices(plan(HOME))), found.asked) == ([], [])


def test_a_share_that_cannot_be_looked_for_is_not_made_anew(survey):
    with pytest.raises(GpuyardError, match="Cannot look for a kept filestore in my-project: Google answered 403"):
        list(survey(failing=["filestore"]).plan_notices(plan(HOME)))


@pytest.mark.parametrize(("deployed", "stays"), [({}, False), (HOME, True), (None, True)])
def test_a_stack_of_buckets_is_only_warned_and_its_network_stays_if_it_was_kept(survey, deployed, stays):
    found = survey(NETWORK, deployed=None if deployed is None else plan(deployed), failing=["filestore", "lustre"])
    assert found.holds_kept_file_system(plan().volumes.values()) == stays
    assert [each.stops for each in found.warnings] == ["nothing"] * 2


@pytest.mark.parametrize(
    ("live", "stays"), [(share(), True), (share(labels={}), True), (share(network="another"), False)]
)
def test_the_network_stays_for_any_share_on_it(survey, live, stays):
    assert survey(live, deployed=plan()).holds_kept_file_system([]) == stays


@pytest.mark.parametrize(
    ("live", "words"),
    [
        (share(labels={}), ["is not this stack's"]),
        (share(labels={}, zone="us-east1-b"), []),
        (share(zone="us-east1-b"), ["stays in us-east1-b, and is used there"]),
        (share(network="another"), ["is on the network another"]),
        (share(name="old"), ["volumes.home starts empty, and this stack has kept the filestore old"]),
    ],
)
def test_a_kept_share(survey, live, words):
    notices = survey(live, NETWORK).plan_notices(plan(HOME))
    assert all(part in each.text for part, each in zip(words, notices, strict=True))
