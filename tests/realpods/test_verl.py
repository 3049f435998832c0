"""The command of the ray-rl stack, read and validated by veRL itself. Nothing is trained."""

import os
import subprocess

import pytest

from gpuyard.clients.tool_cache import install_once
from gpuyard.plan import check_file
from tests.realpods import software
from tests.support import STACKS

pytestmark = pytest.mark.long
# veRL's entry point, up to where it would ask Ray for GPUs.
VALIDATE = """
import pathlib, sys
import hydra, verl.trainer
from verl.trainer.ppo.utils import need_critic
from verl.utils.config import omega_conf_to_dataclass, validate_config

with hydra.initialize_config_dir(str(pathlib.Path(verl.trainer.__file__).parent / "config"), version_base=None):
    config = hydra.compose("ppo_trainer", sys.argv[1:])
with_reference = config.algorithm.use_kl_in_reward or config.actor_rollout_ref.actor.use_kl_loss
validate_config(config, use_reference_policy=with_reference, use_critic=need_critic(config))
omega_conf_to_dataclass(config.actor_rollout_ref.rollout)
print("GPUs:", config.trainer.nnodes, config.trainer.n_gpus_per_node)
"""


def validated(args):
    plan = check_file(STACKS["ray-rl"]).plan()
    (wanted,) = (entry for entry in plan.workloads["ppo"].spec.pip if entry.startswith("verl=="))
    python = software.python() / "bin/python"

    def install(target):
        pip = [python, "-m", "pip", "install", "--quiet", "--target", target]
        subprocess.run([*pip, "--no-deps", wanted, "tensordict", "torchdata"], check=True)
        subprocess.run([*pip, "hydra-core", "transformers<5", "codetiming", "orjson", "pyvers"], check=True)

    packages = install_once(wanted.replace("==", "-"), f"Installing {wanted}", install)
    env = os.environ | {"PYTHONPATH": str(packages), "HF_HUB_OFFLINE": "1"}
    # veRL reads the model's configuration and tokenizer, so a small one that is at hand stands in.
    *_, model = software.transformers()
    paths = [f"{part}.model.path={model}" for part in ("actor_rollout_ref", "critic")]
    return subprocess.run([python, "-c", VALIDATE, *args, *paths], env=env, capture_output=True, text=True)


def test_verl_accepts_the_command_and_gets_the_gpus_that_it_asks_for():
    plan = check_file(STACKS["ray-rl"]).plan()
    done, workers = validated(plan.workloads["ppo"].spec.args), plan.workloads["ppo"].pods[1]
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines()[-1] == f"GPUs: {workers.min_replicas} {workers.gpus}"


@pytest.mark.parametrize(
    ("left_out", "complaint"),
    [
        ("rollout.name", "Missing mandatory value: actor_rollout_ref.rollout.name"),
        ("actor.ppo_micro_batch_size", "[actor] Please set at least one of"),
        ("critic.ppo_micro_batch_size", "[critic] Please set at least one of"),
    ],
)
def test_verl_refuses_the_command_without(left_out, complaint):
    args = check_file(STACKS["ray-rl"]).plan().workloads["ppo"].spec.args
    done = validated([each for each in args if left_out not in each])
    assert done.returncode
    assert complaint in done.stderr
