"""Takes a few of a bag's images, with the scans nearest to them, for the cameras' trials."""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from kitti_carla_ros.check.texture import correlation, detail_of
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array, invert, project, transform_points
from kitti_carla_ros.core.sample import SIDES
from kitti_carla_ros.datasets.kitti.images import in_view
from kitti_carla_ros.foreign.cameras.diagnosis import Finding, diagnose
from kitti_carla_ros.foreign.cameras.flow import FlowPair, Shot
from kitti_carla_ros.foreign.cameras.stereo import CameraGroup
from kitti_carla_ros.foreign.cameras.stream import BagImages
from kitti_carla_ros.foreign.lidar.point_times import USUAL_SWEEP_NS
from kitti_carla_ros.foreign.lidar.stream import Scan
from kitti_carla_ros.foreign.poses.placement import Placement

_TRAVEL_M = 0.5  # between the two images of a camera, if that takes under a second
_STEREO_SLACK_NS = 10_000_000


class _Picture(NamedTuple):
    stamp_ns: int
    grey: Array


class _Probe(NamedTuple):
    """Two rectified images: left and right, or one camera's at two instants."""

    scan: Scan
    sides: tuple[str, str]
    pictures: tuple[_Picture, _Picture]


class Probes:
    """Scores calibrations on the same images, which are read once."""

    def __init__(self, placement: Placement, images: BagImages) -> None:
        self._scans, self._clouds = placement.probes, placement.lidar.hypothesis
        self._T_base_lidar = placement.lidar.T_base_lidar
        self._images = images
        self._pictures = functools.cache(self._read)

    def correlations(self, groups: list[CameraGroup]) -> list[float]:
        """For each group, how alike the LiDAR's points look in two images. Zero if unknown."""
        scores: dict[int, list[float]] = {}
        for index, group in enumerate(groups):
            for probe in self._probes(group, group.calibration.cameras[-1]):
                row = scores.setdefault(probe.scan.stamp_ns, [0.0] * len(groups))
                row[index] = self._correlation(group, probe)
        told = [row for row in scores.values() if any(row)]
        return [float(score) for score in np.median(told or [[0.0] * len(groups)], axis=0)]

    def findings(self, group: CameraGroup, most_misfit: float = math.inf) -> Iterator[Finding]:
        """Tests the optical flow from the left image to a later one, and then to the right one.

        Above `most_misfit`, no cause is looked for.
        """
        for side in group.calibration.cameras:
            yield diagnose(
                self._flows(group, side), side == "right", bool(self._clouds), most_misfit
            )

    def _flows(self, group: CameraGroup, second: str) -> Iterator[FlowPair]:
        for probe in self._probes(group, second):
            now_ns = probe.pictures[0].stamp_ns
            if (points := self._points(probe.scan, now_ns)) is None:
                continue
            a, b = (
                Shot(
                    picture.grey,
                    group.calibration.projections[SIDES.index(side)],
                    functools.cache(functools.partial(self._T_cam0_now, group, now_ns, picture)),
                )
                for side, picture in zip(probe.sides, probe.pictures, strict=True)
            )
            if pair := FlowPair.measure(a, b, points):
                yield pair

    def _T_cam0_now(
        self, group: CameraGroup, now_ns: int, picture: _Picture, late_s: float
    ) -> Array | None:
        """From the LiDAR's frame at `now_ns` to camera 0, when the picture was really taken."""
        T_then_now = self._step(picture.stamp_ns - round(late_s * 1e9), now_ns)
        return None if T_then_now is None else group.calibration.T_cam0_lidar @ T_then_now

    def _step(self, a_ns: int, b_ns: int) -> Array | None:
        """`T_a_b` of the LiDAR between two instants. None where poses are lacking."""
        if not self._clouds:
            return np.eye(4) if abs(a_ns - b_ns) <= _STEREO_SLACK_NS else None
        poses = self._clouds.motion.trajectory(min(a_ns, b_ns), max(a_ns, b_ns), b_ns)
        if poses is None:
            return None
        T_world_a, T_world_b = poses.at([a_ns, b_ns]) @ self._T_base_lidar
        return np.asarray(invert(T_world_a) @ T_world_b)

    def _points(self, scan: Scan, stamp_ns: int) -> Array | None:
        return self._clouds.points_at(scan, stamp_ns) if self._clouds else scan.sweep.points

    def _probes(self, group: CameraGroup, second: str) -> Iterator[_Probe]:
        """Each left image with the right one, or with a later one if `second` is left too."""
        if (later := second == "left") and not self._clouds:
            return
        (topic_a, rectify_a), (topic_b, rectify_b) = group.streams["left"], group.streams[second]
        for scan, a, b in zip(
            self._scans, self._pictures(topic_a)[0], self._pictures(topic_b)[later], strict=True
        ):
            if not a or not b or (later and b.stamp_ns <= a.stamp_ns):
                continue
            try:
                pictures = a._replace(grey=rectify_a(a.grey)), b._replace(grey=rectify_b(b.grey))
            except KittiCarlaError:
                continue  # that frame will be listed as a gap
            yield _Probe(scan, ("left", second), pictures)

    def _read(self, topic: str) -> tuple[list[_Picture | None], list[_Picture | None]]:
        """For each scan the image that is nearest to it, and a later one."""
        now_ns = [scan.middle_ns for scan in self._scans]
        later_ns = [ns + self._interval_ns(ns) for ns in now_ns]
        stream = self._images.open(topic)
        found: dict[int, _Picture] = {}
        for stamp_ns in sorted({*now_ns, *later_ns}):
            # A stream gives an image once only, and two stamps may want the same.
            if any(abs(stamp_ns - ns) < USUAL_SWEEP_NS // 10 for ns in found):
                continue
            try:
                if image := stream.take(stamp_ns, USUAL_SWEEP_NS):
                    pixels = stream.pixels(image)
                    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY) if pixels.ndim == 3 else pixels
                    found[stamp_ns] = _Picture(image.stamp_ns, grey)
            except KittiCarlaError:
                continue

        def nearest(stamp_ns: int) -> _Picture | None:
            best = min(found.values(), key=lambda p: abs(p.stamp_ns - stamp_ns), default=None)
            return best if best and abs(best.stamp_ns - stamp_ns) <= USUAL_SWEEP_NS else None

        return [*map(nearest, now_ns)], [*map(nearest, later_ns)]

    def _interval_ns(self, stamp_ns: int) -> int:
        """Long enough for a slow vehicle to show some parallax."""
        for interval_ns in (USUAL_SWEEP_NS, 3 * USUAL_SWEEP_NS, 10 * USUAL_SWEEP_NS):
            if (T := self._step(stamp_ns, stamp_ns + interval_ns)) is None:
                return USUAL_SWEEP_NS
            if np.linalg.norm(T[:3, 3]) > _TRAVEL_M or np.trace(T[:3, :3]) < 2.998:
                break
        return interval_ns

    def _correlation(self, group: CameraGroup, probe: _Probe) -> float:
        calibration, views = group.calibration, []
        for side, (stamp_ns, grey) in zip(probe.sides, probe.pictures, strict=True):
            if (points := self._points(probe.scan, stamp_ns)) is None:
                return 0.0
            P = calibration.projections[SIDES.index(side)]
            views.append((detail_of(grey), P, transform_points(calibration.T_cam0_lidar, points)))
        (first, P_first, here), (second, P_second, there) = views
        seen = in_view(here, P_first, calibration.image_size_wh)[0]
        # Lenses bend the rim of an image, so its middle tells little.
        outward = np.linalg.norm(here[seen, :2], axis=1) / here[seen, 2]
        seen = seen[(there[seen, 2] > 0) & (outward >= np.median(outward if len(seen) else 0))]
        seen = seen[:: len(seen) // 10_000 + 1]
        return correlation(
            first, project(P_first, here[seen])[0], second, project(P_second, there[seen])[0]
        )
