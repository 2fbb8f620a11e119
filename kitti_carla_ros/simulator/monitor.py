"""Warns during a drive of useless data: empty sweeps, black images, a stuck or tipped ego."""

import math
from collections.abc import Callable

import numpy as np

from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.core.objects import TrueObject, Vector
from kitti_carla_ros.core.quaternions import rotate
from kitti_carla_ros.core.trajectory import Motion
from kitti_carla_ros.settings.drive import Settings
from kitti_carla_ros.simulator.capture import Capture

_LEAST_SHARE_OF_RAYS = 0.01
_PIXEL_STRIDE = 16
_BLACK, _WHITE = 4, 250
_WALKING_S = 0.5
# Longer than a red light. Shorter at the start, so that a short drive gets the warning too.
_STANDING_S, _STANDING_AT_START_S, _STANDING_M = 45.0, 10.0, 1.0
_TIPPED_RAD = math.radians(45)


class DriveMonitor:
    def __init__(self, settings: Settings, warn_once: Callable[[str, str], None]) -> None:
        """`warn_once` takes a subject and the warning."""
        self._settings, self._warn_once = settings, warn_once
        self._frame = 0
        self._rig = settings.rig
        self._points, self._labelled = dict.fromkeys(self._rig.lidars, 0), False
        self._walkers: tuple[int, dict[int, Vector]] = 0, {}  # a stamp, and where they were
        self._standing: tuple[int, Vector] | None = None  # since when, and where
        self._patience_s = _STANDING_AT_START_S + settings.stand_s
        self._drives = settings.ego.speed_kmh and settings.control == "auto"

    def add_points(self, slices: dict[str, Array], ends_sweep: bool) -> None:
        for lidar, points in slices.items():
            self._points[lidar] += len(points)
            if len(points) and not self._labelled:
                self._labelled = bool(points["class"].any())  # 0 is unlabelled
        if not ends_sweep:
            return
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
        if self._settings.attach:  # another client's walkers report their own velocity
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
