"""The flags that say how to read a bag, which `convert` and `odometry` share."""

import argparse
from typing import Any

from kitti_carla_ros.foreign.options import ImportOptions

_CHOICES = {
    "--lidar-topic": ("TOPIC|none", "the point clouds, of several; none reads cameras and IMUs"),
    "--time-field": ("NAME[,NAME]", "the points' time; or seconds, then their fraction; or none"),
    "--time-unit": ("s|ms|us|ns", "that field's unit; of two fields, the second's"),
    "--stamp-at": ("start|middle|end", "the part of the sweep that the header stamps"),
    "--intensity-max": ("X", "the intensity that becomes 1"),
    "--velodyne-calibration": ("FILE", "for Velodyne packets: the unit's db.xml, or ROS's YAML"),
    "--velodyne-model": ("MODEL", "for Velodyne packets that do not tell it, such as VLP-32B"),
    "--deskewed": ("yes|end|no", "the clouds are de-skewed already: to their stamp, or their end"),
    "--clocks": ("stamps|log", "trust every stamp, or align the sensors by the bag's log times"),
    "--image-bits": ("N", "how many bits of 16-bit pixels are used"),
    "--left-topic": ("TOPIC", "the left or only camera's images, or none"),
    "--right-topic": ("TOPIC", "the right camera's images, or none"),
    "--depth-topic": ("TOPIC", "depth images registered to the left camera"),
    "--pose-topic": ("TOPIC", "Odometry, poses, /tf or NavSatFix; or none"),
    "--pose-frame": ("FRAME", "the frame whose pose that topic or file gives"),
    "--world-frame": ("FRAME", "the frame to take TF poses in; the tree's top by default"),
    "--poses": ("FILE|estimate", "poses that the bag lacks: TUM, KITTI or EuRoC; or estimated"),
    "--imu-topic": ("TOPIC", "the IMU, where the bag has several; or none"),
}


def add_bag_flags(parser: argparse.ArgumentParser) -> None:
    part = parser.add_argument_group("part of a bag")
    part.add_argument("--start", metavar="S", help="in seconds from the bag's start")
    part.add_argument("--end", metavar="S", help="in seconds from the bag's start")
    part.add_argument("--every", metavar="N", help="take one sweep in N")
    part.add_argument("--merge-lidars", action="store_true", help="put all LiDARs into one scan")
    others = parser.add_argument_group("other people's bags (inferred unless given)")
    for flag, (metavar, text) in _CHOICES.items():
        others.add_argument(flag, metavar=metavar, help=text)
    others.add_argument(
        "--rig",
        metavar="FILE",
        action="append",
        help="calibration that the bag lacks or has wrong: our rig file, ROS's or OpenCV's "
        "camera file, Kalibr's chain or KITTI's; may be repeated",
    )
    others.add_argument(
        "--time-offset",
        metavar="TOPIC=S",
        action="append",
        help="seconds to add to a sensor's stamps; may be repeated",
    )
    others.add_argument(
        "--rectified", action="store_true", help="images and their frames are rectified already"
    )
    others.add_argument(
        "--unrectified", action="store_true", help="rectify by CameraInfo, whatever the images show"
    )
    others.add_argument(
        "--trust-calibration",
        action="store_true",
        help="keep a focal length, lens, mount or timing that the images contradict",
    )


def bag_choices(args: argparse.Namespace) -> dict[str, Any]:
    choices = {name: getattr(args, name) for name in ImportOptions.model_fields}
    return choices | ({"rig": args.rig[0]} if len(args.rig or ()) == 1 else {})


def say(lines: list[str]) -> None:
    """Prints the lines, and escapes the control codes that a name from a bag may hold."""
    for line in lines:
        print("".join(c if c.isprintable() else repr(c)[1:-1] for c in line), flush=True)
