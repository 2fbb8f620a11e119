"""A rig as TF describes it."""

import numpy as np

from kitti_carla_ros.core.geometry import T_BODY_OPTICAL, Array
from kitti_carla_ros.settings.rig import RigSettings


def optical_frame(rig: RigSettings, camera: str) -> str:
    return f"{rig.cameras[camera].frame}_optical"


def gnss_frame(rig: RigSettings) -> str:
    """The fix is base_link's position, which the default rig also calls imu_link."""
    there = (imu.frame for imu in rig.imus.values() if not any(imu.position_m))
    return "imu_link" if "imu_link" in there else "base_link"


def static_links(rig: RigSettings) -> list[tuple[str, str, Array]]:
    """Each fixed transform's parent, child and `T_parent_child`."""
    links = [("map", "odom", np.eye(4))]
    for sensor in (*rig.imus.values(), *rig.lidars.values()):
        links.append(("base_link", sensor.frame, sensor.T_base_sensor))
    for name, camera in rig.cameras.items():
        links.append(("base_link", camera.frame, camera.T_base_sensor))
        links.append((camera.frame, optical_frame(rig, name), T_BODY_OPTICAL))
    return links
