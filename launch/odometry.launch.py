"""KISS-ICP or your own odometry, scored as it runs. `--show-args` lists the arguments."""

import sys
from pathlib import Path

from launch import LaunchDescription

sys.path.append(str(Path(__file__).parent))
from kitti_carla_launch import arguments, given, new_run, node, viewers


def generate_launch_description() -> LaunchDescription:
    source = {"consumers": "accumulator,scorer"}
    return LaunchDescription(
        [
            *arguments("odometry"),
            new_run(),
            node("bridge", source | {"endless": True}, role="last", condition=given("bag", False)),
            node("replay", source, role="last", condition=given("bag")),
            node("accumulator"),
            node("scorer"),
            node("kiss_icp", condition=given("estimate", False)),
            *viewers("odometry.rviz"),
        ]
    )
