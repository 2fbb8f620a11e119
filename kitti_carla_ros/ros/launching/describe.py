"""Answers the launch files in JSON: `PLAN` with its arguments, `PLAN VALUES` with its processes."""

import json
import sys
from dataclasses import asdict

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.ros.launching.live import ODOMETRY, REPLAY, STREAM
from kitti_carla_ros.ros.launching.processes import processes_of
from kitti_carla_ros.ros.launching.specs import RECORD

PLANS = {"record": RECORD, "stream": STREAM, "replay": REPLAY, "odometry": ODOMETRY}


def main(name: str, values: str = "") -> int:
    plan = PLANS[name]
    if not values:
        print(json.dumps({key: asdict(argument) for key, argument in plan.arguments.items()}))
        return 0
    try:
        print(json.dumps([asdict(process) for process in processes_of(plan, json.loads(values))]))
    except (KittiCarlaError, OSError) as error:
        print(json.dumps(str(error)))
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
