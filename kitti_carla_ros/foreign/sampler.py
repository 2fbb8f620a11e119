"""Assembles samples: each sweep of KITTI's LiDAR, with every other sensor's nearest measurement."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.core.rectification import View
from kitti_carla_ros.core.sample import Gap, Sample, Series
from kitti_carla_ros.core.selection import Part
from kitti_carla_ros.core.sweep import Sweep
from kitti_carla_ros.foreign.cameras.stream import ImageStream, StampedImage
from kitti_carla_ros.foreign.lidar.point_times import USUAL_SWEEP_NS
from kitti_carla_ros.foreign.lidar.stream import Scan
from kitti_carla_ros.foreign.messages import OverLimit
from kitti_carla_ros.foreign.ordering import Nearest
from kitti_carla_ros.foreign.poses.placement import PlacedLidar

_STEREO_SLACK_NS = 10_000_000
# How long sweeps may be lacking with no loss of images, which are all in memory at once.
_REACH_NS = 1_000_000_000
_NO_POSES = "no poses cover the sweep (see --pose-topic)"


class CameraFeed(NamedTuple):
    stream: ImageStream
    view: View
    role: str  # left, right or depth, which no frame may lack; or empty

    def pixels(self, image: StampedImage) -> Array:
        if (pixels := self.stream.pixels(image)).shape[1::-1] != self.view.size_wh:
            raise KittiCarlaError("the image's size differs from that of the first")
        return pixels

    def series(self, images: Iterable[StampedImage], decoded: Series) -> Series:
        """Those that can be decoded, or are already. The manifest counts the others as unused."""
        series = {}
        for image in images:
            ns = image.stamp_ns
            with contextlib.suppress(KittiCarlaError):
                series[ns] = decoded[ns] if ns in decoded else self.pixels(image)
        return series


class _CentredScan(NamedTuple):
    stamp_ns: int  # of the sweep's middle
    scan: Scan


class Sampler:
    """The first LiDAR paces the frames. `cameras` are by image stream, with KITTI's left first.

    With `every_image`, a frame also gets the images between its own and those of the one before.
    """

    def __init__(
        self,
        lidars: Mapping[str, PlacedLidar],
        cameras: Mapping[str, CameraFeed],
        every_image: bool = False,
    ) -> None:
        self._lidars, self._cameras, self._every_image = lidars, cameras, every_image
        self._first, *others = lidars
        self._reader, hypothesis = lidars[self._first].reader, lidars[self._first].hypothesis
        self._motion = hypothesis.motion if hypothesis else None
        # A cloud with no point times stays as it is: which instant it shows is not known.
        self._timed = self._reader.timed or bool(hypothesis and hypothesis.deskewed)
        self._scans = {
            name: Nearest(
                _CentredScan(scan.middle_ns, scan)
                for scan in lidars[name].reader.scans()
                if isinstance(scan, Scan)
            )
            for name in others
        }
        self._last_ns: int | None = None

    def frames(self, part: Part, origin_ns: int) -> Iterator[Sample | Gap]:
        """The bag's samples and gaps, on the first LiDAR's clock."""
        # With --every, the images between the chosen sweeps are not wanted either.
        first_ns = part.span_ns(origin_ns).start if self._every_image and part.every == 1 else None
        for scan in part.of(self._reader.scans(), origin_ns, lambda scan: scan.stamp_ns):
            try:
                yield scan if isinstance(scan, Gap) else self._sample(scan, first_ns)
            except OverLimit:
                raise
            except KittiCarlaError as error:
                yield Gap(scan.stamp_ns, str(error))

    def _sample(self, scan: Scan, first_ns: int | None) -> Sample:
        """Raises if the frame lacks poses or one of KITTI's images.

        With `first_ns`, it has the series of its cameras' images from then on.
        """
        stamped = self._required_images(scan)
        if (sweep := self._lidars[self._first].sweep_of(scan)) is None:
            raise KittiCarlaError(_NO_POSES)
        left = next(iter(stamped.values()), None)
        stamp_ns = left.stamp_ns if left and self._timed else scan.middle_ns
        if self._last_ns is not None and stamp_ns <= self._last_ns:
            raise KittiCarlaError("the sweep is no later than the one before")
        span_ns = [stamp_ns]  # the instants that the sample's poses must cover
        if not self._extend(span_ns, *(ends_ns := sweep.stamps_ns[[0, -1]].tolist())):
            edges = self._motion.edges if self._motion else ()
            jumps = any(edge.track.jumps_within(*ends_ns) for edge in edges)
            raise KittiCarlaError("the poses jump during the sweep" if jumps else _NO_POSES)

        sweeps, within_ns = {self._first: sweep}, (self._reader.period_ns or USUAL_SWEEP_NS) // 2
        for name, scans in self._scans.items():
            near = scans.take(scan.middle_ns, within_ns)
            own = near and self._lidars[name].sweep_of(near.scan)
            if own and self._extend(span_ns, *own.stamps_ns[[0, -1]].tolist()):
                sweeps[name] = own
        for name, camera in self._cameras.items():
            image = None if camera.role else camera.stream.take(stamp_ns, within_ns)
            if image and self._extend(span_ns, image.stamp_ns):
                stamped[name] = image

        images = self._decoded(stamped)
        stamps_ns = {name: stamped[name].stamp_ns for name in images}
        series = {}
        if first_ns is not None:
            reach_ns = _REACH_NS + 2 * within_ns
            last = scan.middle_ns + 1.5 * within_ns > self._reader.spans_ns[1][-1]
            for name, camera in self._cameras.items():
                if camera.role != "depth":
                    # A later image may be the next frame's nearest, so it waits for that frame.
                    own_ns = stamps_ns.get(name, stamp_ns)
                    start_ns = min(max(first_ns, stamp_ns - reach_ns), own_ns)
                    taken = camera.stream.every.take(start_ns, own_ns + reach_ns * bool(last))
                    # The span grows to hold them.
                    posed = (image for image in taken if self._extend(span_ns, image.stamp_ns))
                    series[name] = camera.series(
                        posed, {own_ns: images[name]} if name in images else {}
                    )
        motion = self._motion
        poses = motion.trajectory(min(span_ns), max(span_ns), stamp_ns) if motion else None
        self._last_ns = stamp_ns
        return Sample(stamp_ns, sweeps, poses, images, stamps_ns, image_series=series)

    def _extend(self, span_ns: list[int], *stamps_ns: int) -> bool:
        """Adds the instants to the span, unless the poses would then not cover it."""
        wider_ns = [*span_ns, *stamps_ns]
        if covered := not self._motion or bool(self._motion.covers(min(wider_ns), max(wider_ns))):
            span_ns += stamps_ns
        return covered

    def _required_images(self, scan: Scan) -> dict[str, StampedImage]:
        # Cameras are often triggered with the sweep's start or end, halfway between two middles.
        # Leaning towards the header's stamp keeps jitter from deciding whose image it is.
        wanted_ns = scan.middle_ns + (scan.stamp_ns - scan.middle_ns) // 10
        window_ns = max(int(scan.sweep.stamps_ns[-1] - scan.sweep.stamps_ns[0]), USUAL_SWEEP_NS)
        within_ns = min(self._reader.period_ns or window_ns, window_ns) // 2
        stamped = {}
        for name, (stream, _, role) in self._cameras.items():
            if not role:
                continue
            if (image := stream.take(wanted_ns, within_ns)) is None:
                near = "during the sweep" if role == "left" else "within 10 ms of the left one"
                raise KittiCarlaError(
                    f"no image on {stream.topic!r} is stamped {near} (see --{role}-topic)"
                )
            stamped[name] = image
            if role == "left":
                wanted_ns, within_ns = image.stamp_ns, _STEREO_SLACK_NS
        return stamped

    def _decoded(self, stamped: Mapping[str, StampedImage]) -> dict[str, Array]:
        images = {}
        for name, image in stamped.items():
            try:
                images[name] = self._cameras[name].pixels(image)
            except KittiCarlaError:
                if self._cameras[name].role:
                    raise
        return images


def shifted(item: Sample | Gap, offset_ns: int) -> Sample | Gap:
    """The item with the offset added to each of its stamps."""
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
        image_series={
            name: {ns + offset_ns: pixels for ns, pixels in series.items()}
            for name, series in item.image_series.items()
        },
    )
