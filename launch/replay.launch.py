"""A recording through the accumulator. `--show-args` lists the arguments."""

import sys
from pathlib import Path

from launch import LaunchDescription

sys.path.append(str(Path(__file__).parent))
from kitti_carla_launch import arguments, given, new_run, node, viewers


def generate_launch_description() -> LaunchDescription:
    return LaunchDescription(
        [
            *arguments("replay"),
            new_run(given("bag")),
            node(
                "replay",
                {"consumers": "accumulator", "live.real_time_factor": 1.0},
                role="last",
                condition=given("bag"),
            ),
            node("accumulator", condition=given("bag")),
            # Without a bag, it follows `ros2 bag play`.
            node("accumulator", role="last", condition=given("bag", False)),
            *viewers("record.rviz"),
        ]
    )
