"""Mounts a bag's IMUs, and places its poses on the earth by its GNSS receiver."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from kitti_carla_ros.core.anchor import Anchor, fit_anchor, tells_heading
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.core.inertial import Imu
from kitti_carla_ros.core.sample import FIX_ROW, IMU_ROW, ImuReadings, Readings, Sample
from kitti_carla_ros.foreign.clocks import Clocks
from kitti_carla_ros.foreign.navigation import FIX, TopicReadings, imus_by_rank
from kitti_carla_ros.foreign.options import ImportOptions
from kitti_carla_ros.foreign.ordering import usual_step_ns
from kitti_carla_ros.foreign.poses.tracks import PoseChain
from kitti_carla_ros.foreign.topics import sensor_names

_FURTHEST_READING_NS = 60_000_000  # from a frame; OXTS units are often logged at 10 Hz
_FITTED_FIXES = 500


@dataclass(frozen=True)
class _BagImu:
    rows: Array
    T_base_imu: Array | None
    oriented: bool


class Inertial:
    """A bag's IMUs and GNSS. Stamps are on the LiDAR's clock until `readings` shifts them."""

    def __init__(
        self,
        found: Iterable[TopicReadings],
        T_base: Mapping[str, Array],
        motion: PoseChain | None,
        clocks: Clocks,
        options: ImportOptions,
        anchor: Anchor | None = None,
        pose_topic: str = "",
    ) -> None:
        """`T_base` has the mounts by frame. Poses that come from GNSS have an `anchor` already."""
        self.notes: list[str] = []
        self.topics: list[str] = []
        self._clocks, self._T_base = clocks, T_base
        found = list(found)
        imus = imus_by_rank(found, options)
        names = sensor_names((imu.topic for imu in imus), "imu")
        self._imus = {names[imu.topic]: own for imu in imus if (own := self._imu(imu))}
        fixes = [readings for readings in found if readings.msgtype == FIX]
        self._anchor = anchor
        self._fixes: Array = np.empty(0, FIX_ROW)
        self.T_base_gnss: Array | None = None
        if self._anchor:
            gnss = next(readings for readings in fixes if readings.topic == pose_topic)
            self._use_gnss(gnss, gnss.rows(clocks.offset_ns(gnss.topic, gnss.timeline)))
        elif fixes and motion:
            self._anchor = self._fitted(max(fixes, key=lambda topic: topic.count), motion)

    @property
    def mounted(self) -> dict[str, Imu]:
        return {
            name: Imu(imu.T_base_imu, usual_step_ns(imu.rows["stamp_ns"]) or 1, simulated=False)
            for name, imu in self._imus.items()
            if imu.T_base_imu is not None
        }

    def readings(self, offset_ns: int) -> Readings:
        imus, fixes = {}, self._fixes.copy()
        for name, imu in self._imus.items():
            rows = imu.rows[["stamp_ns", "gyro", "accel"]].astype(IMU_ROW)
            rows["stamp_ns"] += offset_ns
            quats_xyzw = imu.rows["quat_xyzw"] if imu.oriented else None
            imus[name] = ImuReadings(rows, np.empty(0, IMU_ROW), quats_xyzw)
        fixes["stamp_ns"] += offset_ns
        return Readings(imus, fixes)

    def added_to(self, sample: Sample) -> Sample:
        """The sample with its place on the earth, and the first mounted IMU's nearest reading."""
        sample = replace(sample, anchor=self._anchor)
        for imu in self._imus.values():
            if imu.T_base_imu is not None:
                after = int(np.searchsorted(imu.rows["stamp_ns"], sample.stamp_ns))
                near = imu.rows[max(after - 1, 0) : after + 1]
                apart_ns = np.abs(near["stamp_ns"] - sample.stamp_ns)
                if apart_ns.min() <= _FURTHEST_READING_NS:
                    row = near[apart_ns.argmin()]
                    values = np.array([row["gyro"], row["accel"]])
                    return replace(sample, imu_base=values @ imu.T_base_imu[:3, :3].T)
        return sample

    def _rows(self, readings: TopicReadings, kind: str) -> tuple[Array, list[str]] | None:
        try:
            offset_ns, lines = self._clocks.adopt(readings.topic, readings.timeline)
        except KittiCarlaError as error:
            self.notes.append(f"{kind}: {readings.topic!r} is not used: {error}")
            return None
        return readings.rows(offset_ns), lines

    def _imu(self, readings: TopicReadings) -> _BagImu | None:
        if readings.incomplete > readings.count / 2:
            self.notes.append(
                f"IMU: {readings.topic!r} is not written: it marks its angular velocity or its "
                "acceleration as absent"
            )
            return None
        if (found := self._rows(readings, "IMU")) is None:
            return None
        T_base_imu = self._T_base.get(readings.frame)
        line = f"IMU: {readings.topic!r} in frame {readings.frame!r}, {len(found[0])} readings"
        line += "; its accelerations are in g, and are scaled" * readings.in_g
        line += f"; nothing links it to {self._clocks.reference} (see --rig)" * (T_base_imu is None)
        self.notes += [line, *found[1]]
        self.topics.append(readings.topic)
        return _BagImu(found[0], T_base_imu, readings.oriented)

    def _fitted(self, readings: TopicReadings, motion: PoseChain) -> Anchor | None:
        if (found := self._rows(readings, "GNSS")) is None:
            return None
        every, lines = found
        fixes = every[motion.covers(every["stamp_ns"], every["stamp_ns"])]
        if not len(fixes := fixes[:: len(fixes) // _FITTED_FIXES + 1]):
            self.notes.append(f"GNSS: {readings.topic!r} is not used: no fix has a pose")
            return None
        antenna_base = self._T_base.get(readings.frame, np.eye(4))[:, 3]
        poses = np.array([motion.at(stamp_ns) for stamp_ns in fixes["stamp_ns"].tolist()])
        positions_map = (poses @ antenna_base)[:, :3]
        geodetic = fixes["geodetic"].copy()
        if (lacking := np.isnan(geodetic[:, 2])).any():
            above_m = (geodetic[:, 2] - positions_map[:, 2])[~lacking]
            geodetic[lacking, 2] = positions_map[lacking, 2] + (
                above_m.mean() if len(above_m) else 0
            )
            lines = [*lines, "  where a fix has no altitude, the poses' height stands in"]
        anchor, rms_m = fit_anchor(positions_map, geodetic)
        self.notes += [
            f"GNSS: OXTS holds the poses, laid onto {readings.topic!r} within {rms_m:.2f} m RMS",
            *lines,
        ]
        if not tells_heading(positions_map):
            self.notes.append("  warning: the drive is too short to tell the heading, so x is east")
        self._use_gnss(readings, every)
        return anchor

    def _use_gnss(self, readings: TopicReadings, fixes: Array) -> None:
        self.topics.append(readings.topic)
        self._fixes = fixes[["stamp_ns", "geodetic", "variances_m2"]].astype(FIX_ROW)
        self.T_base_gnss = self._T_base.get(readings.frame, np.eye(4))
