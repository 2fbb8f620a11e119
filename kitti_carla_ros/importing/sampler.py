"""Gives each sweep its images and poses, or says why it cannot."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.rectification import Rectifier
from kitti_carla_ros.core.sample import SIDES, Gap, Sample, split_stream, stream_name
from kitti_carla_ros.core.selection import Part
from kitti_carla_ros.core.sweep import Sweep
from kitti_carla_ros.importing.cameras.stream import ImageStream, StampedImage
from kitti_carla_ros.importing.inertial import Inertial
from kitti_carla_ros.importing.lidar.point_times import USUAL_SWEEP_NS
from kitti_carla_ros.importing.lidar.stream import Scan, SweepReader
from kitti_carla_ros.importing.limits import OverLimit
from kitti_carla_ros.importing.other_sensors import OtherSensors
from kitti_carla_ros.importing.poses.trial import CloudReading

_STEREO_SLACK_NS = 10_000_000
_NO_POSES = "no poses cover the sweep (see --pose-topic)"


class Sampler:
    def __init__(
        self,
        lidar: SweepReader,
        lidar_name: str,
        streams: dict[str, tuple[ImageStream, Rectifier]],
        names: Sequence[str],
        reading: CloudReading | None,
        others: OtherSensors,
        inertial: Inertial,
    ) -> None:
        """`streams` are left, right and left_depth. `names` are those two cameras' in the rig."""
        self._names = dict(zip(SIDES, names, strict=False))
        self._lidar_name = lidar_name
        self._others, self._inertial = others, inertial
        self._lidar, self._streams, self._reading = lidar, streams, reading
        self._last_ns: int | None = None

    def frames(self, part: Part, origin_ns: int, offset_ns: int) -> Iterator[Sample | Gap]:
        """The bag's samples and gaps, with `offset_ns` added to every time."""
        for scan in part.of(self._lidar.scans(), origin_ns, lambda scan: scan.stamp_ns):
            yield _shifted(scan if isinstance(scan, Gap) else self._sample(scan), offset_ns)

    def _sample(self, scan: Scan) -> Sample | Gap:
        reading = self._reading
        stamped = self._stamped_images(scan)
        if isinstance(stamped, str):
            return Gap(scan.stamp_ns, stamped)
        if (sweep := reading.sweep_of(scan) if reading else scan.sweep) is None:
            return Gap(scan.stamp_ns, _NO_POSES)
        # A cloud with no point times stays as it is: which instant it shows is not known.
        timed = self._lidar.timed or (reading and reading.deskewed)
        stamp_ns = stamped["left"].stamp_ns if stamped and timed else scan.middle_ns
        if self._last_ns is not None and stamp_ns <= self._last_ns:
            return Gap(scan.stamp_ns, "the sweep is no later than the one before")
        trajectory = None
        if reading:
            known_ns = (int(sweep.stamps_ns[0]), int(sweep.stamps_ns[-1]), stamp_ns)
            trajectory = reading.motion.trajectory(min(known_ns), max(known_ns), stamp_ns)
            if trajectory is None:
                return Gap(scan.stamp_ns, _NO_POSES)
        try:
            images = {
                self._in_rig(name): rectifier(stream.pixels(stamped[name]), split_stream(name)[1])
                for name, (stream, rectifier) in self._streams.items()
            }
        except OverLimit:
            raise
        except KittiCarlaError as error:
            return Gap(scan.stamp_ns, str(error))
        self._last_ns = stamp_ns
        stamps_ns = {self._in_rig(name): image.stamp_ns for name, image in stamped.items()}
        sweeps = {self._lidar_name: sweep}
        sample = self._inertial.added_to(Sample(stamp_ns, sweeps, trajectory, images, stamps_ns))
        return self._others.added_to(sample, (self._lidar.period_ns or USUAL_SWEEP_NS) // 2)

    def _in_rig(self, stream: str) -> str:
        side, kind = split_stream(stream)
        return stream_name(self._names[side], kind)

    def _stamped_images(self, scan: Scan) -> dict[str, StampedImage] | str:
        """Each stream's image, or the reason why one is lacking."""
        # Cameras are often triggered with the sweep's start or end, halfway between two middles.
        # Leaning towards the header's stamp keeps jitter from deciding whose image it is.
        wanted_ns = scan.middle_ns + (scan.stamp_ns - scan.middle_ns) // 10
        window_ns = max(int(scan.sweep.stamps_ns[-1] - scan.sweep.stamps_ns[0]), USUAL_SWEEP_NS)
        within_ns = min(self._lidar.period_ns or window_ns, window_ns) // 2
        stamped = {}
        for name, (stream, _) in self._streams.items():
            if (image := stream.take(wanted_ns, within_ns)) is None:
                flag = f"--{name.rpartition('_')[2]}-topic"
                near = "during the sweep" if name == "left" else "within 10 ms of the left one"
                return f"no image on {stream.topic!r} is stamped {near} (see {flag})"
            stamped[name] = image
            wanted_ns, within_ns = stamped["left"].stamp_ns, _STEREO_SLACK_NS
        return stamped


def _shifted(item: Sample | Gap, offset_ns: int) -> Sample | Gap:
    if isinstance(item, Gap):
        return replace(item, stamp_ns=item.stamp_ns + offset_ns)

    def later(sweep: Sweep) -> Sweep:
        return replace(sweep, stamps_ns=sweep.stamps_ns + offset_ns)

    poses = item.trajectory
    return replace(
        item,
        stamp_ns=item.stamp_ns + offset_ns,
        trajectory=poses and replace(poses, stamps_ns=poses.stamps_ns + offset_ns),
        image_stamps_ns={name: ns + offset_ns for name, ns in item.image_stamps_ns.items()},
        sweeps={name: later(sweep) for name, sweep in item.sweeps.items()},
    )
