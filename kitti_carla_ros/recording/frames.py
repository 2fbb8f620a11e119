"""A rig as TF and CameraInfo describe it."""

from typing import NamedTuple

import numpy as np

from kitti_carla_ros.core.geometry import T_BODY_OPTICAL, Array
from kitti_carla_ros.core.rectification import undistorted
from kitti_carla_ros.settings.rig import RigSettings


class CameraMatrices(NamedTuple):
    K: Array
    R: Array
    P: Array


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


def camera_matrices(rig: RigSettings, camera: str) -> CameraMatrices:
    """R and P rectify the camera as the layouts do, so image_proc gives the same images."""
    geometry = rig.geometry
    view = geometry.cameras[camera]
    for side, P in zip(geometry.shown, geometry.calibration.projections, strict=False):
        name, rectifier = geometry.shown[side]
        if name == camera:
            return CameraMatrices(view.K, rectifier.R.round(14), P)
    return CameraMatrices(view.K, np.eye(3), np.c_[undistorted(view).K, np.zeros(3)])
