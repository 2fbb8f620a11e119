"""Warns during a drive of useless data: empty sweeps, black images, a stuck or tipped ego."""

import math
from collections.abc import Callable

import numpy as np

from kitti_carla_ros.core.geometry import Array, invert, pose_matrix, transform_points
from kitti_carla_ros.core.objects import TrueObject, Vector
from kitti_carla_ros.core.quaternions import conjugate, rotate
from kitti_carla_ros.core.trajectory import Motion
from kitti_carla_ros.sensors.lidar import LidarSettings
from kitti_carla_ros.settings.drive import Settings
from kitti_carla_ros.simulator.capture import Capture

_LEAST_SHARE_OF_RAYS = 0.01
_PIXEL_STRIDE = 16
_BLACK, _WHITE = 4, 250
_WALKING_S = 0.5
# Longer than two red lights of 47 s. Shorter at the start, so that a short drive is warned too.
_STANDING_S, _STANDING_AT_START_S, _STANDING_M = 100.0, 10.0, 1.0
_TIPPED_RAD = math.radians(45)
# A pedestrian must have points if it is this near and visible, and this many rays cross its trunk.
_NEAR_M, _VISIBLE_SHARE, _RAYS_ON_TRUNK, _TRUNK_M = 20.0, 0.8, 8, (0.25, 0.6)
_SWEEPS_WITHOUT_POINTS = 5
_PATTERN_RIM_DEG = 4.0  # which a pattern's outer lasers reach in some directions only


class DriveMonitor:
    def __init__(self, settings: Settings, warn_once: Callable[[str, str], None]) -> None:
        """`warn_once` takes a subject and the warning."""
        self._settings, self._warn_once = settings, warn_once
        self._frame = 0
        self._rig = settings.rig
        self._points, self._labelled = dict.fromkeys(self._rig.lidars, 0), False
        self._instances: list[Array] = []  # of this sweep's points, from KITTI's LiDAR
        self._in_plain_view: list[int] = []
        self._sweeps_unhit = 0
        self._walkers: tuple[int, dict[int, Vector]] = 0, {}  # a stamp, and where they were
        self._standing: tuple[int, Vector] | None = None  # since when, and where
        self._patience_s = _STANDING_AT_START_S + settings.stand_s
        self._drives = settings.ego.speed_kmh and settings.control == "auto"

    def add_points(self, slices: dict[str, Array], ends_sweep: bool) -> None:
        for lidar, points in slices.items():
            self._points[lidar] += len(points)
            if len(points) and not self._labelled:
                self._labelled = bool(points["class"].any())  # 0 is unlabelled
            if lidar == self._rig.kitti.lidar:
                self._instances.append(points["instance"])
        if not ends_sweep:
            return
        self._check_walkers_are_hit()
        for lidar, rays in self._rig.rays.items():
            if self._points[lidar] < _LEAST_SHARE_OF_RAYS * rays:
                self._warn(
                    f"lidar {lidar}",
                    f"the sweep of {lidar} is all but empty, with only {self._points[lidar]} "
                    "points. It may look at the sky or the vehicle, its range_m may be too short, "
                    "or the ego off the map.",
                )
        if any(self._points.values()) and not self._labelled:
            self._warn(
                "classes",
                "no point has a class. A real server labels nothing in a town that it builds from "
                "an OpenDRIVE file; set carla to embedded for such a town.",
            )
        self._points, self._labelled = dict.fromkeys(self._points, 0), False

    def add_capture(self, capture: Capture, ego: Motion) -> None:
        record = capture.record
        self._frame = record.sweep
        for camera in self._rig.cameras:
            if camera in capture.images:
                self._check_image(camera, capture.images[camera])
        self._check_walkers(record.camera_ns, record.objects)
        self._in_plain_view = [o.instance for o in record.objects if self._must_be_hit(o, ego)]
        self._check_ego(record.camera_ns, ego)

    def _check_image(self, camera: str, image: Array) -> None:
        pixels = image[::_PIXEL_STRIDE, ::_PIXEL_STRIDE]
        if (pixels <= _BLACK).mean() > 0.99:
            self._warn(
                "black",
                f"the {camera} image is black. The server may be unable to render.",
            )
        elif (pixels >= _WHITE).mean() > 0.5:
            self._warn(
                "white",
                f"over half of the {camera} image is blown out. Try another weather, and start the "
                "server with -quality-level=Epic.",
            )

    def _check_walkers(self, stamp_ns: int, objects: list[TrueObject]) -> None:
        """Warns if the walkers move much less than the velocity in their labels says."""
        then_ns, before = self._walkers
        if (elapsed_s := (stamp_ns - then_ns) / 1e9) < _WALKING_S:
            return
        walking = [o for o in objects if o.kind == "pedestrian" and any(o.velocity_map)]
        self._walkers = stamp_ns, {o.instance: o.centre_map for o in walking}
        shares = [
            math.dist(o.centre_map, before[o.instance]) / (math.hypot(*o.velocity_map) * elapsed_s)
            for o in walking
            if o.instance in before
        ]
        if shares and np.median(shares) < 0.2:
            self._warn(
                "walkers",
                "the pedestrians do not walk, though their labels say so. Set pedestrians to 0, "
                "and report what `kitti-carla doctor --carla` finds.",
            )

    def _must_be_hit(self, item: TrueObject, ego: Motion) -> bool:
        """Whether it is a pedestrian in plain view of the left camera and of KITTI's LiDAR."""
        seen, lidar = item.visibility, self._rig.lidars.get(self._rig.kitti.lidar)
        if not (lidar and seen) or item.kind != "pedestrian" or seen.visible_share < _VISIBLE_SHARE:
            return False
        T_map_base = pose_matrix(ego.position_map, ego.quat_xyzw)
        T_map_lidar = T_map_base @ pose_matrix(lidar.beam_origin_m, lidar.quat_xyzw)
        ((x, y, z),) = transform_points(invert(T_map_lidar), np.array([item.centre_map]))
        near = 1 < math.hypot(x, y) < min(_NEAR_M, 0.9 * lidar.range_m)
        return near and _rays_on_trunk(lidar, (x, y, z)) >= _RAYS_ON_TRUNK

    def _check_walkers_are_hit(self) -> None:
        if self._in_plain_view:
            hit = np.isin(self._in_plain_view, np.concatenate(self._instances)).any()
            self._sweeps_unhit = 0 if hit else self._sweeps_unhit + 1
        self._instances, self._in_plain_view = [], []
        if self._sweeps_unhit == _SWEEPS_WITHOUT_POINTS:
            self._warn(
                "walker points",
                "near pedestrians that the camera sees have boxes but no LiDAR points. Rays pass "
                "through a walker whose collisions are off: call set_collisions(True) on yours, "
                "or report what `kitti-carla doctor --carla` finds.",
            )

    def _check_ego(self, stamp_ns: int, ego: Motion) -> None:
        if rotate(ego.quat_xyzw, (0.0, 0.0, 1.0))[2] < math.cos(_TIPPED_RAD):
            self._warn("tipped", "the ego has tipped over. Record again with another seed.")
        if self._standing is None:
            self._standing = stamp_ns, ego.position_map
        since_ns, place = self._standing
        if math.dist(ego.position_map, place) > _STANDING_M:
            self._standing, self._patience_s = (stamp_ns, ego.position_map), _STANDING_S
        elif self._drives and stamp_ns - since_ns >= self._patience_s * 1e9:
            self._warn(
                "stuck",
                f"the ego has stood for {self._patience_s:.0f} s, and may be stuck in a jam or a "
                "wreck. Try fewer vehicles, or another seed or spawn_point.",
            )

    def _warn(self, subject: str, text: str) -> None:
        self._warn_once(subject, f"At sweep {self._frame}, {text}")


def _rays_on_trunk(lidar: LidarSettings, trunk_lidar: Vector) -> float:
    """About how many of a sweep's rays cross a pedestrian's trunk at that place."""
    x, y, z = trunk_lidar
    away_m, field_rad = math.hypot(x, y), math.radians(lidar.horizontal_fov_deg)
    width_rad, height_rad = (size_m / away_m for size_m in _TRUNK_M)
    if pattern := lidar.pattern:
        x, y, z = rotate(conjugate(pattern.quat_lidar_scanner), trunk_lidar)
        elevation_deg = math.degrees(math.atan2(z, math.hypot(x, y)))
        inside_deg = min(elevation_deg - pattern.lower_deg, pattern.upper_deg - elevation_deg)
        area = field_rad * math.radians(lidar.upper_fov_deg - lidar.lower_fov_deg)
        return lidar.rays * width_rad * height_rad / area if inside_deg > _PATTERN_RIM_DEG else 0
    if lidar.horizontal_fov_deg < 360 and abs(math.atan2(y, x)) > (field_rad - width_rad) / 2:
        return 0
    even_deg = np.linspace(lidar.lower_fov_deg, lidar.upper_fov_deg, lidar.channels)
    heights_m = away_m * np.tan(np.radians(lidar.elevations_deg or even_deg))
    rings = np.count_nonzero(np.abs(heights_m - z) < _TRUNK_M[1] / 2)
    return int(rings) * int(width_rad / field_rad * lidar.columns)
