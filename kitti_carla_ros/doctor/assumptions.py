"""Checks on a short drive that a server's velocities, boxes and images agree with its LiDAR."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from kitti_carla_ros.core.geometry import invert, transform_points
from kitti_carla_ros.core.sample import Sample
from kitti_carla_ros.core.timing import START_NS
from kitti_carla_ros.datasets.frame import Frame
from kitti_carla_ros.datasets.kitti.images import in_view
from kitti_carla_ros.doctor.findings import Diagnosis, judged
from kitti_carla_ros.settings.drive import Settings

_BOX_SLACK_M, _DEPTH_SLACK_M, _VELOCITY_SLACK_MPS = 0.1, 0.1, 0.05
_ENOUGH_POINTS = 50
_START_S, _JOLT_MPS2, _JOLT_S = 1.0, 3.5, 0.05


class Assumptions:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._rig = settings, settings.rig.geometry
        self._counts: Counter[str] = Counter()
        self._points: Counter[str] = Counter()  # by the kind of object
        self._inside: Counter[str] = Counter()
        self._velocity_errors_mps: list[float] = []
        self._brightness: list[float] = []
        self._speeds_mps: list[float] = []  # one a slice

    def add(self, sample: Sample) -> None:
        timing, frame = self._settings.timing, Frame(0, sample, self._rig)
        self._counts["sweeps"] += 1
        self._counts["slips"] += any(
            (stamp_ns - START_NS) % timing.sweep_ns != timing.camera_offset_ns
            for stream, stamp_ns in sample.image_stamps_ns.items()
            if stream not in sample.image_series  # that has a rate of its own
        )
        self._add_motion(sample)
        if self._rig.lidars:
            self._add_boxes(frame)
        if frame.has_image("left", "depth"):
            self._brightness.append(float(frame.image("left")[::8, ::8].mean()))
            # A slow camera's image may be of another frame.
            if self._rig.lidars and sample.images_taken(self._rig.kitti.cameras["left"]):
                self._add_depth(frame)

    def findings(self) -> Iterator[Diagnosis]:
        counts = self._counts
        if self._settings.ego.speed_kmh and self._speeds_mps:
            yield self._start()
        error_mps = max(self._velocity_errors_mps, default=0.0)
        text = f"The reported velocity is within {error_mps:.3f} m/s of the poses'."
        yield judged(error_mps < _VELOCITY_SLACK_MPS, "Velocity", text)
        for kind, points in sorted(self._points.items()):
            if points >= _ENOUGH_POINTS:
                share = self._inside[kind] / points
                text = f"{share:.1%} of {points:,} {kind} points lie in their boxes."
                yield judged(share > 0.95, "Boxes", text)
        if self._rig.lidars and self._settings.pedestrians and not self._points["pedestrian"]:
            yield Diagnosis(
                "note", "Boxes", "The LiDAR hit no pedestrian; none may have been near."
            )
        if not self._brightness:
            return
        text = f"{counts['slips']} of {counts['sweeps']} sweeps have an image off mid-sweep."
        yield judged(counts["slips"] <= counts["sweeps"] / 2, "Camera timing", text)
        if self._rig.lidars:
            share = counts["agreeing"] / max(1, counts["in view"])
            text = f"{share:.1%} of the LiDAR's points in view agree with the depth image."
            yield judged(share > 0.7, "Calibration", text)
        text = f"Mean brightness goes from {self._brightness[0]:.0f} to {self._brightness[-1]:.0f}."
        yield Diagnosis("note", "Exposure", text)

    def _start(self) -> Diagnosis:
        speeds, slice_s = np.array(self._speeds_mps), self._settings.timing.slice_ns / 1e9
        text = f"The ego reached {3.6 * speeds.max():.0f} km/h."
        if speeds.max() < 0.5:
            return judged(False, "Start", text)
        delay_s, span = (speeds > 0.1).argmax() * slice_s, round(_JOLT_S / slice_s)
        jolt = (speeds[span:] - speeds[:-span]).max() / _JOLT_S
        text += f" It moved off after {delay_s:.1f} s, at up to {jolt:.1f} m/s^2."
        return judged(bool(delay_s < _START_S and jolt < _JOLT_MPS2), "Start", text)

    def _add_motion(self, sample: Sample) -> None:
        trajectory = sample.trajectory
        assert trajectory is not None and trajectory.velocity_base is not None
        T, seconds = trajectory.T_map_base, np.ptp(trajectory.stamps_ns) / 1e9
        velocity_map = np.einsum("nij,nj->ni", T[:, :3, :3], trajectory.velocity_base)
        reported = (velocity_map[1:] + velocity_map[:-1]).mean(axis=0) / 2
        true = (T[-1, :3, 3] - T[0, :3, 3]) / seconds
        self._velocity_errors_mps.append(float(np.linalg.norm(reported - true)))
        slices = self._settings.timing.slices_per_sweep
        self._speeds_mps += trajectory.velocity_base[:slices, 0].tolist()

    def _add_boxes(self, frame: Frame) -> None:
        sample = frame.sample
        assert frame.T_map_lidar is not None
        late_s = frame.sweep.seconds_after(sample.stamp_ns)
        for item in sample.objects or ():
            if len(own := np.flatnonzero(frame.sweep.instances == item.instance)):
                points_map = transform_points(frame.T_map_lidar, frame.deskewed_lidar[own])
                points_map = points_map - np.outer(late_s[own], item.velocity_map)
                points_box = np.abs(transform_points(invert(item.T_map_box), points_map))
                inside = (points_box < np.array(item.size_lwh) / 2 + _BOX_SLACK_M).all(axis=1)
                self._points[item.kind] += len(inside)
                self._inside[item.kind] += int(inside.sum())

    def _add_depth(self, frame: Frame) -> None:
        calibration = frame.calibration
        points_cam0 = transform_points(calibration.T_cam0_lidar, frame.deskewed_lidar)
        _, u, v, depth_m = in_view(points_cam0, calibration.P_left, calibration.image_size_wh)
        apart_m = np.abs(frame.image("left", "depth")[v, u] - depth_m)
        self._counts["in view"] += len(u)
        self._counts["agreeing"] += int((apart_m < _DEPTH_SLACK_M + 0.02 * depth_m).sum())
