"""Anyone's bag as a `Source`."""

import functools
import hashlib
from collections.abc import Iterator
from typing import Any

from kitti_carla_ros.bags.reading import Bag
from kitti_carla_ros.core.rig import Rig
from kitti_carla_ros.core.sample import Gap, Sample, Source
from kitti_carla_ros.importing.cameras.finder import CameraFinder, LensReading
from kitti_carla_ros.importing.cameras.stream import ImageStream, bits_used, first_timeline
from kitti_carla_ros.importing.cameras.trial import settle_cameras
from kitti_carla_ros.importing.clocks import Clocks
from kitti_carla_ros.importing.lidar.stream import SweepReader, choose_lidar_topic
from kitti_carla_ros.importing.options import ImportOptions
from kitti_carla_ros.importing.poses.placement import place_clouds
from kitti_carla_ros.importing.rig_file import read_rig, require_joined
from kitti_carla_ros.importing.sampler import Sampler
from kitti_carla_ros.importing.summary import BagSummary


def open_foreign(bag: Bag, options: ImportOptions) -> Source:
    rig = read_rig(options.rig)
    summary = BagSummary(bag, choose_lidar_topic(bag, options))
    lidar = SweepReader(bag, summary, options)
    clocks = Clocks(lidar.timeline, options)
    placement = place_clouds(lidar, summary, rig, clocks, options)
    reading = placement.reading
    finder = CameraFinder(bag, summary, rig)
    if rig.transforms:
        used = (options.world_frame, options.pose_frame, placement.base_frame if reading else None)
        require_joined(rig, {*summary.frames, *finder.frames, *filter(None, used)})

    images = _Images(bag, lidar, clocks, options)
    cameras, lens_reading = settle_cameras(finder, placement, images.open, options)
    topics = [topic for topic, _ in cameras.streams.values()]
    images.share_scale(topics)
    streams = {
        name: (images.open(t), rectifier) for name, (t, rectifier) in cameras.streams.items()
    }

    deskewed = reading is not None and (lidar.timed or reading.deskewed)
    plan = [*lidar.plan, *cameras.plan, *images.plan(topics), *placement.plan]
    if deskewed and (streams or lidar.timed):
        plan.append(f"de-skew: to {'the left image' if streams else 'mid-sweep'}")
    unreadable = [f"{n} unusable messages on {topic!r}" for topic, n in summary.unreadable.items()]
    plan += [f"warning: {text}" for text in (*bag.warnings, *placement.tree.warnings, *unreadable)]
    facts: dict[str, Any] = {
        "bag": bag.path.resolve().name,
        "choices": options.model_dump(mode="json", exclude_defaults=True),
        "plan": plan,
        "poses": reading is not None,
        "point_times": lidar.timed,
        "deskewed": deskewed,
        "input_messages": {t: bag.topics[t].count for t in (summary.lidar_topic, *topics)},
    }
    # A folder that was made on the bag's word alone must not be continued against it.
    overruled = [*placement.overruled, *images.overruled(topics)]
    if lens_reading != LensReading(rectified=options.rectified):
        overruled.append(repr(lens_reading))
    decided = bag.fingerprint() + options.identity + rig.model_dump_json() + "".join(overruled)
    frames = Sampler(lidar, streams, reading).frames(clocks.output_offset_ns)
    return Source(
        rig=Rig.of_calibration(cameras.calibration),
        frames=_counted(frames, lidar, {topic: bag.topics[topic].count for topic in topics}, facts),
        frames_expected=lidar.sweeps_expected,
        identity=hashlib.sha256(decided.encode()).hexdigest(),
        plan=plan,
        facts=facts,
        has_poses=reading is not None,
    )


class _Images:
    """Opens image topics on the LiDAR's clock, and at the scale of their pixels."""

    def __init__(
        self, bag: Bag, lidar: SweepReader, clocks: Clocks, options: ImportOptions
    ) -> None:
        self._bag, self._end_ns = bag, int(lidar.spans_ns[1][-1])
        self._clock = functools.cache(lambda topic: clocks.adopt(topic, first_timeline(bag, topic)))
        self._used_bits = functools.cache(lambda topic: bits_used(bag, topic))
        self._bits = options.image_bits

    def open(self, topic: str) -> ImageStream:
        bits = self._bits or self._used_bits(topic) or 8
        return ImageStream(self._bag, topic, self._clock(topic)[0], self._end_ns, bits)

    def share_scale(self, topics: list[str]) -> None:
        """Gives all these topics one bit depth, so that left and right are equally bright."""
        self._bits = self._bits or max((self._used_bits(t) or 8 for t in topics), default=8)

    def plan(self, topics: list[str]) -> list[str]:
        lines = [line for topic in topics for line in self._clock(topic)[1]]
        if self._bits and any(map(self._used_bits, topics)):
            lines.append(
                f"  16-bit pixels: 0 to {2**self._bits - 1} ({self._bits} bits) becomes 0 to 255 "
                "(see --image-bits)"
            )
        return lines

    def overruled(self, topics: list[str]) -> list[str]:
        scaled = self._bits != 16 and any(map(self._used_bits, topics))
        return ["bits"] * scaled + ["clock" for topic in topics if self._clock(topic)[0]]


def _counted(
    frames: Iterator[Sample | Gap],
    lidar: SweepReader,
    images: dict[str, int | None],
    facts: dict[str, Any],
) -> Iterator[Sample | Gap]:
    """Adds to `facts` what is known only at the end. `images` has each topic's count."""
    written = apart_ns = 0
    for item in frames:
        if isinstance(item, Sample):
            written += 1
            offsets_ns = (abs(ns - item.stamp_ns) for ns in item.image_stamps_ns.values())
            apart_ns = max([apart_ns, *offsets_ns])
        yield item
    facts["largest_image_offset_s"] = apart_ns / 1e9
    facts["images_unused"] = {topic: count - written for topic, count in images.items() if count}
    facts["points_with_wild_times"] = lidar.wild_points
