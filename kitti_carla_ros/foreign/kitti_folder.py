"""A sequence of any KITTI layout as a `Source`, so that it can become a bag or another layout."""

import hashlib
from dataclasses import replace
from pathlib import Path

import numpy as np

from kitti_carla_ros.core.anchor import Anchor
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.core.inertial import Imu
from kitti_carla_ros.core.rig import Rig
from kitti_carla_ros.core.sample import FIX_ROW, IMU_ROW, Gap, ImuReadings, Readings, Sample, Source
from kitti_carla_ros.core.selection import Part
from kitti_carla_ros.core.sweep import Sweep
from kitti_carla_ros.core.trajectory import Trajectory
from kitti_carla_ros.datasets.kitti.scans import rings_of
from kitti_carla_ros.datasets.readers.dataset import choose_sequence
from kitti_carla_ros.datasets.readers.kitti import LIDAR, KittiReader, trajectory_of
from kitti_carla_ros.datasets.readers.objects import ObjectReader, TrackingReader
from kitti_carla_ros.datasets.readers.raw import RawReader
from kitti_carla_ros.datasets.readers.search import find_sequences
from kitti_carla_ros.foreign.ordering import usual_step_ns

_FIRST_NS = 1_000_000_000  # of a sequence with no dates, since TF takes a stamp of 0 for "latest"
_NOMINAL_PERIOD_NS = 100_000_000
_HASHED_BYTES = 4096  # of each scan and image
_BAG_FILES = ("bag", "metadata.yaml", "*.mcap*", "*.db3*", "*.bag*")


def find_kitti(path: Path) -> KittiReader | None:
    """The one sequence in or below a folder, chosen as by `open_dataset`. None for a bag."""
    if not path.is_dir():
        return None
    every = find_sequences(path)
    found = [own for own in every if own.reader.files["scan"]]
    # A bag's folder may also hold what was converted from it.
    holds_bag = any(any(path.glob(pattern)) for pattern in _BAG_FILES)
    if every and not found and not holds_bag:
        raise KittiCarlaError(f"{path} has KITTI's files but no scans; convert its bag instead.")
    if not found or (holds_bag and found[0].path != path):
        return None
    return choose_sequence(path, found).reader


class KittiFolder:
    """Reads one layout's scans, colour images, poses, IMU and GNSS. Labels are not read."""

    def __init__(self, reader: KittiReader) -> None:
        self._reader = reader
        if isinstance(reader, ObjectReader) and reader.calibrations_differ():
            raise KittiCarlaError(
                f"{reader.folder} holds samples with different calibrations, so it is "
                "no drive of one vehicle; convert a folder whose samples share theirs."
            )
        self._rig = reader.rig(reader.frames[0], reader.T_base_lidar)
        self._poses = reader.trajectory
        if reader.stamps_ns is None:
            self._stamps_ns = _NOMINAL_PERIOD_NS * np.arange(reader.frames[-1] + 1)
            if reader.T_map_base is not None:
                self._poses = trajectory_of(self._stamps_ns, reader.T_map_base)
        else:
            self._stamps_ns = reader.stamps_ns
        if not isinstance(reader, RawReader):
            self._stamps_ns = self._stamps_ns + _FIRST_NS
            if self._poses:
                self._poses = replace(self._poses, stamps_ns=self._poses.stamps_ns + _FIRST_NS)
        oxts = reader.oxts if isinstance(reader, RawReader | TrackingReader) else None
        self._anchor = None if oxts is None else Anchor(oxts[0, :3], np.eye(4), mercator=True)
        first = reader.scan(reader.frames[0])
        self._timed = first.times is not None and not first.deskewed
        self._ringed = self._timed and rings_of(first.points) is not None

    def source(self, part: Part) -> Source:
        reader, rig, stored = self._reader, self._rig, self._reader.imus or {}
        imus = {
            name: Imu(imu.T_base_imu, usual_step_ns(imu.readings["stamp_ns"]) or 1, simulated=False)
            for name, imu in stored.items()
        }
        # In a bag, the left camera is the origin of the pair.
        rig = Rig.of_sensors(rig.lidars, rig.cameras, list(rig.cameras), imus)
        T_base_gnss, fixes = reader.gnss or (None, np.empty(0, FIX_ROW))
        no_bias = np.empty(0, IMU_ROW)
        measured = {n: ImuReadings(i.readings, no_bias, i.quats_xyzw) for n, i in stored.items()}
        readings, posed = Readings(measured, fixes), self._poses is not None
        first_ns = int(self._stamps_ns[0])
        frames = list(part.of(reader.frames, first_ns, lambda frame: self._stamps_ns[frame]))
        plan = [
            f"A KITTI {reader.layout} sequence: {len(frames)} scan(s), {len(rig.cameras)} "
            f"camera(s), {len(imus)} IMU(s), {'' if posed else 'no '}poses.",
            *self._notes(),
            *part.plan,
        ]
        facts = {"kitti_folder": reader.folder.resolve().name, "plan": plan, "poses": posed}
        deskewed = posed if self._timed else reader.deskewed or None
        return Source(
            rig=replace(rig, T_base_gnss=T_base_gnss),
            frames=map(self._sample, frames),
            frames_expected=len(frames),
            identity=self._identity(part, readings),
            plan=plan,
            facts=facts | {"point_times": self._timed, "deskewed": deskewed},
            has_poses=posed,
            readings=lambda: readings,
        )

    def _notes(self) -> list[str]:
        reader = self._reader
        notes = {
            "warning: it has no times, so its frames are stamped 0.1 s apart": (
                reader.stamps_ns is None
            ),
            "warning: it has no intensities, so they are 0": reader.layout == "kitti_carla",
            "point times: from each point's azimuth, between its sweep's start and end": (
                self._timed and reader.layout == "raw" and not reader.files["point_times"]
            ),
            "rings: counted upwards from the order of the points": self._ringed,
        }
        return [note for note, applies in notes.items() if applies]

    def _identity(self, part: Part, readings: Readings) -> str:
        """A hash of all that is read, so that a folder which has changed is not resumed."""
        reader, poses, cameras = self._reader, self._poses, list(self._rig.cameras)
        kitti = reader.calibration(reader.frames[0])
        digest = hashlib.sha256(repr((part, cameras, list(readings.imus), self._timed)).encode())
        arrays = [self._stamps_ns, kitti.P_left, kitti.P_right, kitti.T_cam0_lidar, reader.mount()]
        arrays += [readings.fixes, *(imu.measured for imu in readings.imus.values())]
        for array in (*arrays, *([poses.T_map_base.round(6) + 0.0] if poses else [])):
            digest.update(array.tobytes())
        for stream in ("scan", "point_times", *cameras):
            for frame, path in reader.files[stream].items():
                with path.open("rb") as file:
                    head = file.read(_HASHED_BYTES)
                digest.update(f"{stream} {frame} {path.stat().st_size}".encode() + head)
        return digest.hexdigest()

    def _sample(self, frame: int) -> Sample | Gap:
        reader, cameras, stamp_ns = self._reader, self._rig.cameras, int(self._stamps_ns[frame])
        if lacking := [side for side in cameras if frame not in reader.files[side]]:
            return Gap(stamp_ns, f"the scan has no {lacking[0]} image")
        images = {side: reader.image(side, frame) for side in cameras}
        if any(images[side].shape[1::-1] != view.size_wh for side, view in cameras.items()):
            return Gap(stamp_ns, "the image's size differs from that of the first")
        scan = reader.scan(frame)
        if self._timed and scan.times is None:
            return Gap(stamp_ns, "the scan has no point times")
        sweep = scan.as_sweep(stamp_ns)
        if self._timed:
            sweep = _in_time_order(sweep, rings_of(scan.points) if self._ringed else None)
        if self._ringed and sweep.ring is None:
            return Gap(stamp_ns, "the scan's points are not in the order of their rings")
        poses = self._poses and _around(self._poses, stamp_ns, sweep)
        if self._poses and not poses:
            return Gap(stamp_ns, "the poses do not span the sweep")
        own_ns = {side: ns for side, ns in reader.image_stamps_ns(frame).items() if side in images}
        sample = Sample(stamp_ns, {LIDAR: sweep}, poses, images, own_ns, anchor=self._anchor)
        if (later_ns := reader.repeated_images.get(frame)) is None:
            return sample
        own_ns = dict.fromkeys(images, stamp_ns + later_ns)
        return replace(sample, image_stamps_ns=own_ns, image_series={side: {} for side in images})


def _in_time_order(sweep: Sweep, ring: Array | None) -> Sweep:
    """As a driver delivers it: FAST-LIO and LIO-SAM take a sweep's end from its last point."""
    order = np.argsort(sweep.instant, kind="stable")
    points, intensity, instant = sweep.points[order], sweep.intensity[order], sweep.instant[order]
    return Sweep(points, intensity, sweep.stamps_ns, instant, None if ring is None else ring[order])


def _around(poses: Trajectory, stamp_ns: int, sweep: Sweep) -> Trajectory | None:
    """The poses from before to after a frame and its sweep. None if they do not reach."""
    first_ns, last_ns = min(stamp_ns, sweep.stamps_ns[0]), max(stamp_ns, sweep.stamps_ns[-1])
    known_ns = poses.stamps_ns
    if first_ns < known_ns[0] or last_ns > known_ns[-1]:
        return None
    first, last = np.searchsorted(known_ns, first_ns), np.searchsorted(known_ns, last_ns, "right")
    near = slice(max(first - 1, 0), last + 1)
    return Trajectory(known_ns[near], poses.T_map_base[near])
