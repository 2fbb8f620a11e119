"""Anyone's bag as a `Source`."""

import hashlib
from collections.abc import Iterator
from typing import Any

from kitti_carla_ros.bags.foreign.limits import OverLimit
from kitti_carla_ros.bags.reading import Bag
from kitti_carla_ros.convert.foreign.camera_rig import choose_cameras
from kitti_carla_ros.convert.foreign.cameras import CameraFinder
from kitti_carla_ros.convert.foreign.choices import Choices
from kitti_carla_ros.convert.foreign.image_stream import ImageStream, Shot
from kitti_carla_ros.convert.foreign.lidar import Lidar, Scan, choose_lidar_topic
from kitti_carla_ros.convert.foreign.links import FrameTree
from kitti_carla_ros.convert.foreign.point_times import USUAL_SWEEP_NS
from kitti_carla_ros.convert.foreign.pose_sources import choose_poses
from kitti_carla_ros.convert.foreign.rig_file import read_rig
from kitti_carla_ros.convert.foreign.survey import Survey
from kitti_carla_ros.convert.foreign.tracks import Motion
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.sample import Gap, Sample, Source

_STEREO_SLACK_NS = 10_000_000


def open_foreign(bag: Bag, choices: Choices) -> Source:
    rig = read_rig(choices.rig)
    survey = Survey(bag, choose_lidar_topic(bag, choices))
    lidar = Lidar(bag, survey, choices)
    links = list(survey.links.values())
    tree = FrameTree(links, rig, survey.lidar_frame)
    poses, pose_lines = choose_poses(links, tree, lidar.spans_ns, choices)
    T_base_lidar = tree.fixed_to(poses.base_frame if poses else tree.body_frame())[tree.lidar_frame]
    finder = CameraFinder(bag, survey, rig, choices.rectified)
    cameras = choose_cameras(finder, tree, T_base_lidar, choices)
    plan = [*lidar.plan, *cameras.plan, *pose_lines]
    if poses and lidar.timed:
        plan.append(f"de-skew: to {'the left image' if cameras.streams else 'mid-sweep'}")
    unreadable = [f"{n} unusable messages on {topic!r}" for topic, n in survey.unreadable.items()]
    plan += [f"warning: {text}" for text in (*bag.warnings, *tree.warnings, *unreadable)]
    facts: dict[str, Any] = {
        "bag": bag.path.resolve().name,
        "choices": choices.model_dump(mode="json", exclude_defaults=True),
        "plan": plan,
        "poses": poses is not None,
        "point_times": lidar.timed,
        "deskewed": poses is not None and lidar.timed,
    }
    streams = {name: ImageStream(bag, *stream) for name, stream in cameras.streams.items()}
    used = [survey.lidar_topic, *(stream.topic for stream in streams.values())]
    facts["input_messages"] = {topic: bag.topics[topic].count for topic in used}
    sampler = _Sampler(lidar, streams, poses.motion if poses else None)
    decided = bag.fingerprint() + choices.model_dump_json(exclude={"rig"}) + rig.model_dump_json()
    return Source(
        calibration=cameras.calibration,
        frames=sampler.frames(bag, facts),
        frames_expected=lidar.sweeps_expected,
        identity=hashlib.sha256(decided.encode()).hexdigest(),
        plan=plan,
        facts=facts,
    )


class _Sampler:
    """Gives each sweep its images and poses, or says why it cannot."""

    def __init__(
        self, lidar: Lidar, streams: dict[str, ImageStream], motion: Motion | None
    ) -> None:
        self._lidar, self._streams, self._motion = lidar, streams, motion
        self._last_ns: int | None = None

    def frames(self, bag: Bag, facts: dict[str, Any]) -> Iterator[Sample | Gap]:
        written = apart_ns = 0
        for scan in self._lidar.scans():
            item = scan if isinstance(scan, Gap) else self._sample(scan)
            if isinstance(item, Sample):
                written += 1
                offsets_ns = (abs(ns - item.stamp_ns) for ns in item.image_stamps_ns.values())
                apart_ns = max([apart_ns, *offsets_ns])
            yield item
        facts["largest_image_offset_s"] = apart_ns / 1e9
        counts = {stream.topic: bag.topics[stream.topic].count for stream in self._streams.values()}
        facts["images_unused"] = {topic: n - written for topic, n in counts.items() if n}

    def _sample(self, scan: Scan) -> Sample | Gap:
        start_ns, end_ns = int(scan.sweep.stamps_ns[0]), int(scan.sweep.stamps_ns[-1])
        stamp_ns = (start_ns + end_ns) // 2
        dropped_ns = start_ns if scan.header_ns is None else scan.header_ns
        shots = self._shots(scan, stamp_ns, end_ns - start_ns)
        if isinstance(shots, str):
            return Gap(dropped_ns, shots)
        # A cloud with no point times stays as it is: which instant it shows is not known.
        if shots and self._lidar.timed:
            stamp_ns = shots["left"].stamp_ns
        if self._last_ns is not None and stamp_ns <= self._last_ns:
            return Gap(dropped_ns, "the sweep is no later than the one before")
        trajectory = None
        if self._motion:
            span_ns = min(start_ns, stamp_ns), max(end_ns, stamp_ns)
            if (trajectory := self._motion.trajectory(*span_ns, stamp_ns)) is None:
                return Gap(dropped_ns, "no poses cover the sweep (see --pose-topic)")
        try:
            images = {name: self._streams[name].pixels(shot) for name, shot in shots.items()}
        except OverLimit:
            raise
        except KittiCarlaError as error:
            return Gap(dropped_ns, str(error))
        self._last_ns = stamp_ns
        stamps_ns = {name: shot.stamp_ns for name, shot in shots.items()}
        return Sample(stamp_ns, scan.sweep, trajectory, images, stamps_ns)

    def _shots(self, scan: Scan, middle_ns: int, span_ns: int) -> dict[str, Shot] | str:
        """Each stream's image, or the reason why one is lacking."""
        # Cameras are often triggered with the sweep's start or end, halfway between two middles.
        # Leaning towards the header's stamp keeps jitter from deciding whose image it is.
        lean_ns = (
            middle_ns - span_ns // 2 if scan.header_ns is None else scan.header_ns
        ) - middle_ns
        wanted_ns = middle_ns + lean_ns // 10
        window_ns = max(span_ns, USUAL_SWEEP_NS)
        within_ns = min(self._lidar.period_ns or window_ns, window_ns) // 2
        shots = {}
        for name, stream in self._streams.items():
            if (shot := stream.take(wanted_ns, within_ns)) is None:
                flag = f"--{name.rpartition('_')[2]}-topic"
                near = "during the sweep" if name == "left" else "within 10 ms of the left one"
                return f"no image on {stream.topic!r} is stamped {near} (see {flag})"
            shots[name] = shot
            wanted_ns, within_ns = shots["left"].stamp_ns, _STEREO_SLACK_NS
        return shots
