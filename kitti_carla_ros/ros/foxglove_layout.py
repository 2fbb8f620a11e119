"""Fits the shipped Foxglove layout to a rig."""

import json
from pathlib import Path

from kitti_carla_ros.core import topics
from kitti_carla_ros.ros.viewer_files import (
    LEFT,
    LIDAR,
    RADAR_SCALE_MPS,
    RIGHT,
    cached_copy,
    shipped_files_fit,
)
from kitti_carla_ros.settings.rig import RigSettings
from kitti_carla_ros.system.share import share_file

_BY_VELOCITY = {
    "colorField": "velocity",
    "minValue": -RADAR_SCALE_MPS,
    "maxValue": RADAR_SCALE_MPS,
    "pointSize": 6,
}


def foxglove_layout(rig: RigSettings) -> Path:
    """The file that shows each LiDAR and radar, KITTI's left camera, and one more."""
    shipped = share_file("config/foxglove.json")
    if shipped_files_fit(rig):
        return shipped
    layout = json.loads(shipped.read_text())
    panels = layout["configById"]
    scene = panels["3D!scene"]["topics"]
    cloud = scene.pop(f"{LIDAR}points")
    scene |= {f"/kitti/{topics.points_topic(name)}": cloud for name in rig.lidars}
    scene |= {f"/kitti/{topics.radar_topic(name)}": cloud | _BY_VELOCITY for name in rig.radars}
    left = rig.kitti.left or "left"
    other = rig.kitti.right or next((name for name in rig.cameras if name != left), left)
    for image in (panel["imageMode"] for panel in panels.values() if "imageMode" in panel):
        old, camera = (RIGHT, other) if image["imageTopic"].startswith(RIGHT) else (LEFT, left)
        for key in ("imageTopic", "calibrationTopic"):
            image[key] = image[key].replace(old, f"/kitti/camera/{camera}/")
    panels["RawMessages!gnss"]["topicPath"] = f"/kitti/{rig.geometry.gnss_name}"
    return cached_copy(shipped, json.dumps(layout, indent=2) + "\n")
