"""What `pulumi up` prepares for a job's list of pools."""

import json

from gpuyard.stack.model.names import RUN_LABEL
from pulumi_gpuyard import workloads
from pulumi_gpuyard.program.stack import GpuStack
from tests.check.cases import EXISTING, V, W
from tests.check.cases.pool_lists import TWO
from tests.program.test_typed import inputs_of, later, pool
from tests.program.waits import waits_in
from tests.support import BASE, checked, edited


def program_of(edits):
    plan = checked(edited(BASE, edits)).plan()
    return lambda: GpuStack("gpuyard", plan)


def test_the_job_waits_for_the_pool_the_queue_and_the_claim_of_a_later_entry():
    program = program_of(TWO | {"pools.l4.capacity": "queued", "pools.l4.localSsds": 1, V + "profile": "training"})
    waits = waits_in(lambda: inputs_of(program))["Job::train"]
    assert {"NodePool::a100", "NodePool::l4", "Release::kueue", "LocalQueue::gpuyard.l4"} <= waits
    assert len([each for each in waits if each.startswith("PersistentVolumeClaim") and "-cache-" in each]) == 2


def test_a_queue_covers_what_a_later_entry_s_pods_ask_for():
    patch = {"spec": {"containers": [{"name": "main", "resources": {"limits": {"example.com/fuse": 1}}}]}}
    queue = {"queues.q.gpus": {"a100": 4, "l4": 2}, W + "queue": "q", W + "podPatch": patch}
    found = inputs_of(program_of(TWO | EXISTING | queue | {"pools.l4": {"gpusPerNode": 1, "maxNodes": 2}}))
    assert "example.com/fuse" in found["ClusterQueue::gpuyard.q.l4"]["spec"]["resourceGroups"][0]["coveredResources"]


def test_a_typed_job_takes_a_list_and_is_the_same_run_as_on_its_first_pool():
    def program(listed):
        l4 = pool()
        scarce = pool("a100", l4.cluster, gpu="a100-80gb", capacity="queued")
        entry = workloads.PoolEntryArgs(pool=scarce, nodes=2, env={"A": later("b")})
        place = {"pool": [l4, entry], "move_after": "5m"} if listed else {"pool": l4}
        workloads.TorchJob("train", workloads.TorchJobArgs(image="x", command="true", **place))

    one, several = (inputs_of(lambda listed=listed: program(listed))["Job::train"] for listed in (False, True))
    assert one["metadata"]["annotations"][RUN_LABEL] == several["metadata"]["annotations"][RUN_LABEL]
    assert ["GPUYARD_POOL" in json.dumps(each["spec"]) for each in (one, several)] == [False, True]
    waits = waits_in(lambda: inputs_of(lambda: program(True)))["Job::train"]
    assert {"NodePool::l4", "NodePool::a100", "Release::kueue"} <= waits
