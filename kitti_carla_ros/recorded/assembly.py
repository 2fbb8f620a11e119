"""Joins a recording's streams into samples, live or from a bag."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from kitti_carla_ros.core.geometry import Array, pose_matrix
from kitti_carla_ros.core.sample import Gap, Sample
from kitti_carla_ros.core.sweep import Sweep
from kitti_carla_ros.core.timing import START_NS, Timing
from kitti_carla_ros.core.trajectory import Trajectory
from kitti_carla_ros.recorded.nearest_images import NearestImages, slow_streams_ns
from kitti_carla_ros.recorded.records import FrameRecord
from kitti_carla_ros.settings.drive import Settings
from kitti_carla_ros.settings.rig import RigSettings

# Each stream arrives in order, so a message is lost once its stream is this many sweeps further.
PATIENCE_SWEEPS = 2
# The bridge runs at most this many sweeps ahead of the nodes it feeds.
WINDOW_SWEEPS = 4
# Bounds the memory when a whole stream is absent from a bag.
_HORIZON_SWEEPS = 4 * WINDOW_SWEEPS


@dataclass
class _Parts:
    """What has arrived of one sweep: by sensor or stream, and then by stamp."""

    slices: dict[str, dict[int, Array]] = field(default_factory=lambda: defaultdict(dict))
    motions: dict[int, tuple[float, ...]] = field(default_factory=dict)
    taken: dict[str, dict[int, Array]] = field(default_factory=lambda: defaultdict(dict))
    record: FrameRecord | None = None


class Assembler:
    """Joins slices, poses and images into samples of exact hits.

    Sweeps are cut by stamp, so a doubled or reordered message changes nothing.
    """

    def __init__(
        self,
        timing: Timing,
        timings: Mapping[str, Timing],
        rig: RigSettings | None = None,
        *,
        with_images: bool,
    ) -> None:
        """`timings` has each LiDAR's. Radars, and cameras with their own rates, need the `rig`."""
        self.sweeps_done = 0
        self._timings = timings
        self._timing = timing
        self._slice_streams = {name: f"slices of {name}" for name in timings}
        self._sweep_ns = self._timing.sweep_ns
        self._slices = self._timing.slices_per_sweep
        self._with_images = with_images
        self._radars = set(rig.radars) if rig else set()
        self._nearest = NearestImages(slow_streams_ns(rig) if rig and with_images else {})
        self._parts: dict[int, _Parts] = defaultdict(_Parts)
        self._reached: dict[str, int] = defaultdict(lambda: -1)

    @classmethod
    def of(cls, settings: Settings) -> "Assembler":
        """For a new drive, with all its sensors."""
        rig = settings.rig
        return cls(settings.timing, rig.timings(settings.timing), rig, with_images=True)

    def add_slice(self, lidar: str, stamp_ns: int, points: Array) -> None:
        self._parts_at(self._slice_streams[lidar], stamp_ns).slices[lidar][stamp_ns] = points

    def add_motion(self, stamp_ns: int, motion: tuple[float, ...]) -> None:
        """`motion` is the 13 numbers of a `Motion`, flat."""
        self._parts_at("poses", stamp_ns).motions[stamp_ns] = motion

    def add_taken(self, stream: str, stamp_ns: int, data: Array) -> None:
        """Adds an image of that stream, or a scan of that radar."""
        self._parts_at(self._one_of(stream), stamp_ns).taken[stream][stamp_ns] = data

    def add_record(self, record: FrameRecord) -> None:
        self._parts_at("frame record", record.camera_ns).record = record

    @property
    def progress(self) -> float:
        """The share of the next sweep's slices that is here."""
        parts = self._parts.get(self.sweeps_done)
        return len(parts.motions) / self._slices if parts else 0.0

    def ready(self) -> Iterator[Sample | Gap]:
        """The sweeps, in order, that are whole or can no longer become so."""
        while self._parts:
            lacking = self._lacking(self._parts[self.sweeps_done])
            lost = all(self._reached[s] >= self.sweeps_done + PATIENCE_SWEEPS for s in lacking)
            if not lost and max(self._parts) < self.sweeps_done + _HORIZON_SWEEPS:
                return
            yield from self._nearest.add(self._take())

    def finish(self, sweeps: int | None) -> Iterator[Sample | Gap]:
        """Gives up waiting. `sweeps` is how many were sent, or None for all that were begun."""
        begun = max(self._reached.values(), default=-1) + 1
        while self.sweeps_done < (begun if sweeps is None else sweeps):
            yield from self._nearest.add(self._take())
        yield from self._nearest.finish()

    def _one_of(self, stream: str) -> str:
        return f"{stream} {'scan' if stream in self._radars else 'image'}"

    def _parts_at(self, stream: str, stamp_ns: int) -> _Parts:
        index = (stamp_ns - START_NS) // self._sweep_ns
        if index > self._reached[stream]:
            self._reached[stream] = index
        return self._parts[index] if index >= self.sweeps_done else _Parts()

    def _lacking(self, parts: _Parts) -> dict[str, str]:
        counts = {stream: len(parts.slices[name]) for name, stream in self._slice_streams.items()}
        lacking = {
            stream: f"{found} of {self._slices} {stream} arrived"
            for stream, found in (*counts.items(), ("poses", len(parts.motions)))
            if found != self._slices
        }
        if parts.record is None:
            lacking["frame record"] = "the frame record did not arrive"
        elif self._with_images:
            nearest = {stream: [ns] for stream, ns in parts.record.image_stamps_ns.items()}
            for stream, stamps_ns in (nearest | parts.record.series_ns).items():
                if not parts.taken[stream].keys() >= set(stamps_ns):
                    lacking[self._one_of(stream)] = f"the {self._one_of(stream)} did not arrive"
        return lacking

    def _take(self) -> Sample | Gap:
        parts = self._parts.pop(self.sweeps_done, _Parts())
        start_ns = START_NS + self.sweeps_done * self._sweep_ns
        self.sweeps_done += 1
        record = parts.record
        reasons = list(self._lacking(parts).values())
        if record and self._with_images:
            reasons += [f"the server sent no {self._one_of(stream)}" for stream in record.missing]
        if reasons or record is None:
            return Gap(start_ns + self._timing.camera_offset_ns, "; ".join(reasons))

        stamps = range(start_ns, start_ns + self._sweep_ns, self._timing.slice_ns)
        motions = np.array([parts.motions[stamp] for stamp in stamps])
        poses = pose_matrix(motions[:, :3], motions[:, 3:7])
        trajectory = Trajectory(np.array(stamps), poses, motions[:, 7:10], motions[:, 10:13])
        sweeps = {
            name: Sweep.from_slices(start_ns, [parts.slices[name][ns] for ns in stamps], timing)
            for name, timing in self._timings.items()
        }
        outlasts = any(sweep.stamps_ns[-1] > stamps[-1] for sweep in sweeps.values())
        trajectory = trajectory.extended() if outlasts else trajectory
        image_stamps_ns = record.image_stamps_ns if self._with_images else {}
        series = {
            stream: {stamp_ns: parts.taken[stream][stamp_ns] for stamp_ns in stamps_ns}
            for stream, stamps_ns in (record.series_ns if self._with_images else {}).items()
        }
        return Sample(
            stamp_ns=record.camera_ns,
            sweeps=sweeps,
            trajectory=trajectory,
            images={name: parts.taken[name][stamp] for name, stamp in image_stamps_ns.items()},
            image_stamps_ns=image_stamps_ns,
            occlusion_ns=record.occlusion_ns,
            objects=tuple(record.objects),
            lights=tuple(record.lights or ()),
            image_series={name: own for name, own in series.items() if name not in self._radars},
            radar_series={name: own for name, own in series.items() if name in self._radars},
        )
