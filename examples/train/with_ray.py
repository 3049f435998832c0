"""Trains on Ray, with one rank per GPU or else per worker: `python with_ray.py --out /data/$GPUYARD_RUN_ID`."""

import ray
from model import arguments, train


@ray.remote
class Rank:
    def address(self) -> str:
        return f"tcp://{ray.util.get_node_ip_address()}:29500"

    def train(self, *args: object) -> dict:
        return train(*args)


parser = arguments()
parser.add_argument("--gpus", type=int, help="how many to wait for; default: those that the cluster has now")
options = parser.parse_args()
ray.init()
gpus = options.gpus or int(ray.cluster_resources().get("GPU", 0))
world = gpus or sum("CPU" in node["Resources"] for node in ray.nodes())
if not world:
    parser.error("the cluster has no workers yet; add --gpus N, and Ray's autoscaler starts them")
ranks = [Rank.options(num_gpus=min(gpus, 1), scheduling_strategy="SPREAD").remote() for _ in range(world)]
rendezvous = ray.get(ranks[0].address.remote())
print(ray.get([each.train.remote(options, rank, world, rendezvous) for rank, each in enumerate(ranks)])[0])
