"""Checks a bag of the rosbag layout."""

from pathlib import Path

from kitti_carla_ros.bags.verifying import verify_bag
from kitti_carla_ros.check.log import Log, counted


def check_rosbag(folder: Path, log: Log, cure: str) -> None:
    with log.checking("bag", cure):
        log.passed(f"{counted(verify_bag(folder), 'message')}, as its metadata states")
