"""Turns the rays that the server casts for a radar into its exact points."""

import carla
import numpy as np

from kitti_carla_ros.core.geometry import Array, pose_matrix, transform_points
from kitti_carla_ros.core.trajectory import Motion
from kitti_carla_ros.sensors.radar import RadarSettings
from kitti_carla_ros.simulator.axes import spin_of
from kitti_carla_ros.simulator.slices import CARLA_POINT
from kitti_carla_ros.simulator.truth import Truth


def radar_points(
    radar: RadarSettings,
    rays: carla.SemanticLidarMeasurement,
    snapshot: carla.WorldSnapshot,
    ego: Motion,
    truth: Truth,
) -> Array:
    hits = np.frombuffer(rays.raw_data, CARLA_POINT)
    hits = hits[hits["actor"] != truth.ego_id]
    xyz = np.c_[hits["x"], -hits["y"], hits["z"]].astype(float)
    T_map_radar = pose_matrix(ego.position_map, ego.quat_xyzw) @ radar.T_base_sensor
    velocities_map = np.zeros_like(xyz)
    for thing, actor_id in zip(*truth.objects(snapshot, ego.position_map), strict=True):
        if actor_id and (on_it := hits["actor"] == actor_id).any():
            spin_map = spin_of(snapshot.find(int(actor_id)).get_angular_velocity())
            levers_map = transform_points(T_map_radar, xyz[on_it]) - thing.centre_map
            velocities_map[on_it] = thing.velocity_map + np.cross(spin_map, levers_map)
    return radar.detections(xyz, np.abs(hits["cos"]), velocities_map @ T_map_radar[:3, :3], ego)
