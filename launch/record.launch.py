"""Bridge, accumulator and recorder. `--show-args` lists the arguments."""

import sys
from pathlib import Path

from launch import LaunchDescription

sys.path.append(str(Path(__file__).parent))
from kitti_carla_launch import arguments, new_run, node, viewers


def generate_launch_description() -> LaunchDescription:
    return LaunchDescription(
        [
            *arguments("record"),
            new_run(),
            node("bridge", {"consumers": "accumulator,recorder", "endless": False}, role="last"),
            node("accumulator"),
            node("recorder"),
            *viewers("record.rviz"),
        ]
    )
