"""Bridge and accumulator, until stopped. `--show-args` lists the arguments."""

import sys
from pathlib import Path

from launch import LaunchDescription

sys.path.append(str(Path(__file__).parent))
from kitti_carla_launch import arguments, new_run, node, viewers


def generate_launch_description() -> LaunchDescription:
    return LaunchDescription(
        [
            *arguments("stream"),
            new_run(),
            node("bridge", {"consumers": "accumulator", "endless": True}, role="last"),
            node("accumulator"),
            *viewers("record.rviz"),
        ]
    )
