"""The recipes of docs/workloads.md, each on two real pods."""

import re

import pytest

from tests.doc_stacks import RECIPES
from tests.realpods import software
from tests.realpods.conftest import CLUSTER
from tests.realpods.images import PYTHON
from tests.support import ROOT, errors

pytestmark = pytest.mark.long

TOGETHER = [(rank, f"process {rank} of 2: weight 1.5") for rank in "01"]


def on_this_machine(recipe):
    """Pods reach no index, so the packages come from the tool cache."""
    (package,) = recipe["pip"]
    assert re.sub(r"\[.*]", "", package) in software.LAUNCHERS
    # On CPUs, DeepSpeed spends minutes compiling an extension for processes that share a node. It has no switch for it.
    no_compile = "import deepspeed.ops; deepspeed.ops.__compatible_ops__.clear()"
    setup = [f"export PATH={software.launchers()}/bin:$PATH", "export PYTHON_EXEC=$(command -v python)"]
    if package.startswith("deepspeed"):
        setup += [f"sed -i '1a {no_compile}' with_deepspeed.py"]
    small = {"image": PYTHON, "pip": [], "setup": setup, "gpus": 1, "cpu": "50m", "memory": "2Gi"}
    return recipe | small | {"code": str(ROOT / recipe["code"])}


def results(stack, key):
    """Each pod's rank, and what its process printed."""
    stack.wait(key, "succeeded", seconds=900)
    return sorted(re.findall(r"^\[(\d)] .*(process \d of .*)$", stack.gpuyard("logs", key).stdout, re.MULTILINE))


@pytest.mark.parametrize("name", ["accelerate", "deepspeed", "lightning", "jax"])
def test_a_recipe_averages_the_gradients_of_two_pods(name, deploy):
    """The gradients are 1 and 2, so only both together give 1.5."""
    stack = deploy(name, workloads={"train": on_this_machine(RECIPES[name])})
    stack.up()
    assert results(stack, "train") == TOGETHER


def test_a_refused_command_trains_separate_copies_and_the_one_offered_does_not(deploy):
    wrong = on_this_machine(RECIPES["deepspeed"]) | {"command": "deepspeed with_deepspeed.py"}
    (finding,) = errors(CLUSTER | {"workloads": {"train": wrong}})
    right = wrong | {"command": finding.edit[finding.path], "after": ["wrong"]}
    stack = deploy("bare", workloads={"wrong": wrong, "right": right}, checks={"ignore": [finding.rule]})
    stack.up()
    assert results(stack, "wrong") == [(rank, "process 0 of 1: weight 1.0") for rank in "01"]
    assert results(stack, "right") == TOGETHER
