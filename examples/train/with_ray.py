"""Trains on a Ray cluster, with one rank per GPU or, without GPUs, per worker: `python with_ray.py --out /data/run`."""

import ray
from model import arguments, train


@ray.remote
class Rank:
    def address(self) -> str:
        return f"tcp://{ray.util.get_node_ip_address()}:29500"

    def train(self, *args: object) -> dict:
        return train(*args)


options = arguments().parse_args()
ray.init()
gpus = int(ray.cluster_resources().get("GPU", 0))
world = gpus or sum("CPU" in node["Resources"] for node in ray.nodes())
ranks = [Rank.options(num_gpus=min(gpus, 1), scheduling_strategy="SPREAD").remote() for _ in range(world)]
rendezvous = ray.get(ranks[0].address.remote())
print(ray.get([each.train.remote(options, rank, world, rendezvous) for rank, each in enumerate(ranks)])[0])
