"""What the platform of a stack that is up says of its nodes, and what asking it loads."""

import subprocess
import sys

from gpuyard.platforms.live import live_platform
from tests.support import BASE, checked, edited

MACHINE = {"node.kubernetes.io/instance-type": "a2-highgpu-1g"}
NODES = [{"metadata": {"labels": MACHINE | more}} for more in ({}, {"cloud.google.com/gke-spot": "true"})]


def prices(stack):
    plan = checked(stack).draft
    return list(live_platform(plan.cluster).nodes_per_hour(plan, lambda pool: NODES if pool.gpus else []))


def test_each_node_on_gke_is_priced_by_its_own_capacity():
    on_demand, spot = prices(BASE)
    assert on_demand.known > spot.known > 0


def test_the_nodes_of_an_existing_cluster_have_no_price():
    assert prices(edited(BASE, {"cluster": {"kind": "existing", "context": "c"}})) == []


def test_no_client_is_loaded_until_google_is_asked():
    program = "import sys, gpuyard.platforms.live; print([each for each in sys.modules if 'gpuyard.clients' in each])"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"
