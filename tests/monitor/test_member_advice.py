"""Every fix that `doctor` gives a team's member is a thing that a member can do, or to ask the administrator for."""

import re

import pytest
import typer

from gpuyard.access.doctor.catalog import DIAGNOSES, FOR_MEMBERS, PASS_ON, filled
from gpuyard.cli.app import app
from gpuyard.kinds import KINDS
from gpuyard.runs.overrides import Overrides
from gpuyard.stack.spec.workloads import EXPOSURE_KEYS

MEMBERS_COMMANDS = {"submit", "stop", "runs", "logs", "status", "doctor", "probe", "connect", "cp", "top", "cost"}
ADMINISTRATORS_WORDS = re.compile(
    r"pulumi|stack file|kubectl|helm|console|gcloud (?!auth|comp)|runId|maxNodes|\b(cluster|pools?|operators)\.\w",
    re.IGNORECASE,
)
EDITS = re.compile(r"(^|[.,;] |\bor )(set|raise|lower|change|add|remove|give|correct|choose|install) (?!--)", re.I)
KEYS = {field.alias or name for kind in KINDS.values() for name, field in kind.model.model_fields.items()}
VALUES = {"stack": "dev", "workload": "train-0101-abcde", "namespace": "ns", "project": "p"}
each_diagnosis = pytest.mark.parametrize("diagnosis", DIAGNOSES, ids=lambda each: each.name)


def own_part(diagnosis):
    """Returns the sentences that the member is to follow, without what they are to ask for."""
    fix = filled(diagnosis.member_fix, VALUES)
    asked = r"(?i)\bask (the administrator|them)\b.*?(\. (?=[A-Z])|$)"
    return "" if fix.startswith(PASS_ON) else re.sub(asked, "", fix)


def can_be_set(key):
    try:
        Overrides.parse([f"{key}=1"], [], [], []).applied_to({})
    except Exception as error:
        return "cannot change" not in str(error)
    return key.partition(".")[0] in KEYS - set(EXPOSURE_KEYS)


@each_diagnosis
def test_a_member_is_told_only_what_they_can_do(diagnosis):
    own = own_part(diagnosis)
    assert not ADMINISTRATORS_WORDS.search(own)
    assert set(re.findall(r"gpuyard (\w+)", own)) <= MEMBERS_COMMANDS
    assert [key for key in re.findall(r"--set ([\w.]+)=", own) if not can_be_set(key)] == []
    # A change of a key comes with the option that makes it.
    changes = [each for each in re.split(r"(?<=\.) (?=[A-Z])", own) if EDITS.search(each) and "--" not in each]
    assert [each for each in changes if KEYS & set(re.findall(r"\w+", each))] == []
    commands = typer.main.get_command(app)
    flags = {flag for name in MEMBERS_COMMANDS for it in commands.get_command(None, name).params for flag in it.opts}
    assert set(re.findall(r"--[\w-]+", re.sub(r"gcloud auth login --update-adc", "", own))) <= flags


@each_diagnosis
def test_a_member_is_not_sent_to_the_administrator_for_a_key_of_their_own_run(diagnosis):
    keys = re.findall(r"\b(?:pod|workload)\.(\w+)", diagnosis.key or "")
    is_live = set(diagnosis.sources) != {"pulumi"} or diagnosis.facts
    if is_live and (any(map(can_be_set, keys)) or diagnosis.state == "waiting"):
        assert diagnosis.name in FOR_MEMBERS, "Add it to access/doctor/for_members.yaml."


def test_each_text_is_of_a_diagnosis_and_has_only_its_values():
    assert FOR_MEMBERS.keys() <= {each.name for each in DIAGNOSES}
    for each in DIAGNOSES:
        known = {*re.findall(r"\{(\w+)}", f"{each.cause} {each.fix} {each.key}"), *VALUES}
        assert set(re.findall(r"\{(\w+)}", each.member_fix)) <= known, each.name
