"""The names that the manual of release 0.2.0 showed."""

import importlib

import pytest

SHOWN = {
    "gpuyard.plan": "Checked Draft Finding GpuyardError Plan StackRefused check check_file plan_stack",
    "pulumi_gpuyard": "Bucket Claim FastNetwork FileSystem FoundCluster GkeCluster GoogleIdentity GpuDirect "
    "GpuNodePool GpuStack Job KubeTarget Mlflow Network NodeAccount Operator Queues RayCluster RayJob Repository "
    "Secrets Service TorchJob Workload Workspace gke main storage workloads",
    # A state names this one.
    "pulumi_gpuyard.kube.code_record": "_Cleaner",
}


@pytest.mark.parametrize("name", SHOWN)
def test_a_name_that_the_manual_showed_still_imports(name):
    module = importlib.import_module(name)
    assert [each for each in SHOWN[name].split() if not hasattr(module, each)] == []
