"""Runs a Ray cluster of two nodes with one CPU each, on loopback, until it is killed."""

import signal

from kitti_carla_ros.campaign.cluster import NO_ACCELERATORS, OBJECT_STORE_BYTES, quiet_ray

if __name__ == "__main__":
    with quiet_ray():
        from ray.cluster_utils import Cluster

        node = NO_ACCELERATORS | {"num_cpus": 1, "object_store_memory": OBJECT_STORE_BYTES}
        cluster = Cluster()
        cluster.add_node(**node, include_dashboard=False, no_monitor=True)
        cluster.add_node(**node)
        print(f"cluster at {cluster.address}", flush=True)
        signal.pause()
