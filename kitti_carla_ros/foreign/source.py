"""Opens a foreign bag as a `Source`: finds its sensors, and tests their metadata on their data."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from kitti_carla_ros.bags.reading import Bag
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.rig import KittiChoice, Rig
from kitti_carla_ros.core.sample import SIDES, Gap, Sample, Source, split_stream, stream_name
from kitti_carla_ros.foreign.accounting import finished, left_out
from kitti_carla_ros.foreign.calibration_files import GivenCalibration
from kitti_carla_ros.foreign.cameras.finder import CameraFinder
from kitti_carla_ros.foreign.cameras.stereo import SeveralCameras, group_cameras
from kitti_carla_ros.foreign.cameras.stream import BagImages
from kitti_carla_ros.foreign.cameras.trial import settle_cameras
from kitti_carla_ros.foreign.clocks import Clocks, time_offsets_ns
from kitti_carla_ros.foreign.inertial import Inertial
from kitti_carla_ros.foreign.lidar.messages import first_frames, lidar_topics
from kitti_carla_ros.foreign.lidar.packets import PACKETS, with_packets_decoded
from kitti_carla_ros.foreign.lidar.stream import SweepReader, lidar_candidates
from kitti_carla_ros.foreign.options import ESTIMATE, NONE, ImportOptions
from kitti_carla_ros.foreign.poses.links import FrameTree
from kitti_carla_ros.foreign.poses.placement import find_placement, place_lidar
from kitti_carla_ros.foreign.poses.sources import PosesRejected
from kitti_carla_ros.foreign.sampler import CameraFeed, Sampler
from kitti_carla_ros.foreign.survey import BagSurvey
from kitti_carla_ros.foreign.topics import listed, sensor_names
from kitti_carla_ros.foreign.vehicle_rig import with_kitti_choice
from kitti_carla_ros.foreign.visual_inertial import open_visual_inertial

NOT_THE_TRUTH = "THE POSES ARE ESTIMATED FROM THE SCANS. THEY ARE NOT GROUND TRUTH."


def open_foreign(
    bag: Bag, options: ImportOptions, *, every_sensor: bool = False, earlier_poses: str = ""
) -> Source:
    """Reads the sensors that the KITTI layouts show, or all. Either way the former are the same.

    `earlier_poses` is the path of --poses that the output was begun with. The identity keeps
    that path, so that only the file's content decides whether the output can be resumed.
    """
    typed = options
    if isinstance(options.poses, Path) and earlier_poses not in ("", ESTIMATE):
        typed = options.model_copy(update={"poses": Path(earlier_poses)})
    types = {topic.msgtype for topic in bag.topics.values() if topic.count != 0}
    has_lidar = lidar_topics(bag) or any(map(PACKETS.search, types))
    if options.lidar_topic == NONE or (every_sensor and not (has_lidar or options.lidar_topic)):
        return open_visual_inertial(bag, options, typed)
    return _ForeignBag(bag, options, every_sensor).source(typed)


class _ForeignBag:
    def __init__(self, bag: Bag, options: ImportOptions, every_sensor: bool) -> None:
        part, self._start_ns = options.part, bag.start_ns if options.part.cuts else 0
        bag = bag.around(part.span_ns(self._start_ns)) if part.cuts else bag
        self._bag = bag = with_packets_decoded(bag, options)
        self._options = with_kitti_choice(bag, options)
        self._every_sensor, self._unresolved = every_sensor, ""
        self._notes = [*part.plan]
        # What was decided against the bag's metadata. It is part of the identity, so that no
        # folder mixes frames made with and without it.
        self._corrections: list[str] = []

        # KITTI's sensors come first, so that no clock offset or mount of theirs depends on others.
        self._add_first_lidar()
        self._add_first_cameras()
        self._output_offset_ns = self._clocks.output_offset_ns
        placed = self._placement
        self._inertial = Inertial(
            self._survey.readings,
            placed.tree.fixed_to(placed.base_frame),
            placed.lidar.hypothesis.motion if placed.lidar.hypothesis else None,
            self._clocks,
            options,
            placed.anchor,
            placed.pose_topic,
        )
        self._corrections += ["TAI"] * self._clocks.removes_tai
        self._add_other_lidars()
        if every_sensor and options.left_topic != NONE:
            self._add_other_cameras()

    def source(self, typed: ImportOptions) -> Source:
        """`typed` are the options as the manifest and the identity hold them."""
        bag, options, inertial = self._bag, self._options, self._inertial
        first, has_poses = self._placement.lidar, self._placement.lidar.hypothesis is not None
        rig, cameras = self._rig_and_cameras()
        topics = [*self._lidars, *(camera.stream.topic for camera in cameras.values())]
        warnings = (*bag.warnings, *self._placement.tree.warnings, *self._survey.warnings)
        plan = [
            *self._notes,
            *inertial.notes,
            *self._survey.notes,
            *self._clocks.notes,
            *left_out(bag, {*topics, *inertial.topics}),
            *(f"warning: {text}" for text in warnings),
        ]
        facts: dict[str, Any] = {
            "bag": bag.path.resolve().name,
            "choices": typed.model_dump(mode="json", exclude_defaults=True),
            "plan": plan,
            "poses": has_poses,
            "poses_estimated": options.poses == ESTIMATE,
            "point_times": first.reader.timed,
            "deskewed": first.deskews,
            "input_messages": {topic: bag.topics[topic].count for topic in topics},
        }
        decided = [
            bag.fingerprint(),
            typed.identity,
            self._given.identity,
            *self._corrections,
        ]
        origin_ns = self._start_ns + first.reader.lead_ns
        lidars = dict(zip(rig.lidars, self._lidars.values(), strict=True))
        frames = Sampler(lidars, cameras, self._every_sensor).frames(options.part, origin_ns)
        frames = self._counting_wild_points(frames, facts)
        offset_ns = self._output_offset_ns
        return Source(
            rig=rig,
            frames=finished(frames, bag, options.part, cameras, inertial, offset_ns, facts),
            frames_expected=first.reader.expected_in(options.part, origin_ns),
            identity=hashlib.sha256("".join(decided).encode()).hexdigest(),
            plan=plan,
            facts=facts,
            has_poses=has_poses,
            readings=lambda: inertial.readings(offset_ns),
            remarks=(NOT_THE_TRUTH,) * (options.poses == ESTIMATE),
        )

    def _add_first_lidar(self) -> None:
        """Surveys the bag, and chooses the LiDAR that paces the frames and the poses' source."""
        bag, options = self._bag, self._options
        candidates = lidar_candidates(bag, options)
        if len(candidates) > 1:
            self._leave_unresolved(
                f"the bag has several point clouds: {listed(candidates)}. Choose one with "
                "--lidar-topic."
            )
        all_lidars = self._every_sensor or options.merge_lidars
        self._survey = BagSurvey(
            bag, sorted({*candidates, *(lidar_topics(bag) if all_lidars else ())})
        )
        topic = self._top_lidar(candidates) if len(candidates) > 1 else candidates[0]
        reader = SweepReader(bag, self._survey.clouds[topic], options)
        self._given = self._calibration_for(reader.frame)
        offsets_ns = time_offsets_ns(bag, self._given.time_offsets_s, options)
        self._clocks = Clocks(topic, reader.timeline, offsets_ns, options)
        self._placement = find_placement(reader, self._survey, self._given, self._clocks, options)
        self._lidars = {topic: self._placement.lidar}
        self._notes += [*self._given.notes, *reader.notes, *self._placement.lidar.notes]
        self._corrections += self._placement.lidar.corrections

    def _top_lidar(self, candidates: list[str]) -> str:
        """The one with `top` in its topic, or else the one that is mounted highest."""

        def height_m(topic: str) -> float:
            if not (clouds := self._survey.clouds[topic]).frames:
                return -float("inf")
            mounts = self._calibration_for(clouds.frame).mounts
            tree = FrameTree(self._survey.links.values(), mounts, clouds.frame)
            return round(float(tree.fixed_to(tree.body_frame())[clouds.frame][2, 3]), 2)

        named = [topic for topic in candidates if "top" in topic.lower()] or candidates
        top = max(named, key=height_m)
        self._corrections += [top] * (top != named[0])
        self._notes.append(f"{top!r} paces the frames, and is LIDAR_TOP (see --lidar-topic)")
        return top

    def _calibration_for(self, lidar_frame: str) -> GivenCalibration:
        return GivenCalibration(self._bag, self._survey, lidar_frame, self._options)

    def _add_first_cameras(self) -> None:
        """Chooses KITTI's cameras."""
        bag, options, placement = self._bag, self._options, self._placement
        self._finder = CameraFinder(bag, self._survey, self._given.lenses, options)
        base_frame = placement.base_frame if placement.lidar.hypothesis else None
        known = {*self._survey.frames, options.world_frame, options.pose_frame, base_frame}
        self._given.require_joined(
            lambda: {*known, *self._finder.frames, *first_frames(bag).values()}
        )
        end_ns = int(placement.lidar.reader.spans_ns[1][-1])
        self._images = BagImages(bag, end_ns, self._clocks, options)
        try:
            group = settle_cameras(self._finder, placement, self._images, options)
        except SeveralCameras as error:
            self._leave_unresolved(str(error))
            no_camera = options.model_copy(update={"left_topic": NONE})
            group = replace(
                settle_cameras(self._finder, placement, self._images, no_camera), notes=[]
            )
        self._groups = [group]
        self._notes += [*group.notes, *self._images.notes(group.topics)]
        if placement.lidar.deskews and (group.streams or placement.lidar.reader.timed):
            self._notes.append(f"de-skew: to {'the left image' if group.streams else 'mid-sweep'}")
        self._corrections += self._images.corrections(group.topics)
        self._corrections += group.hypothesis.corrections(options.rectified)

    def _add_other_lidars(self) -> None:
        for topic, clouds in self._survey.clouds.items():
            if topic in self._lidars:
                continue
            try:
                reader = SweepReader(self._bag, clouds, self._options)
                taken = [lidar.reader.frame for lidar in self._lidars.values()]
                lidar = place_lidar(reader, self._placement, taken, self._clocks, self._options)
                self._lidars[topic] = lidar
                self._notes += [f"also {reader.notes[0]}"]
                self._notes += [f"  {note}" for note in (*reader.notes[1:], *lidar.notes)]
                corrections = [*lidar.corrections]
            except KittiCarlaError as error:
                self._notes.append(f"  {topic!r} is not used: {error}")
                corrections = [topic] * isinstance(error, PosesRejected)
            # Merged, these points are in every layout. Otherwise KITTI's are made without them.
            self._corrections += corrections if self._options.merge_lidars else []

    def _add_other_cameras(self) -> None:
        """Tries them in stereo pairs, whose images can be compared even at a standstill."""
        unnamed = dict.fromkeys(("left_topic", "right_topic", "depth_topic"))
        options = self._options.model_copy(update=unnamed)
        groups, notes = group_cameras(self._finder, self._placement.tree, self._groups[0].topics)
        self._notes += [note for note in notes if note not in self._notes]
        for topics in groups:
            rectified = any(group.hypothesis.rectified for group in self._groups)
            try:
                finder = self._finder.only(topics)
                group = settle_cameras(finder, self._placement, self._images, options, rectified)
                self._notes += [f"also {group.notes[0]}", *(f"  {n}" for n in group.notes[1:])]
                self._notes += self._images.notes(group.topics)
                self._groups.append(group)
            except KittiCarlaError as error:
                self._notes.append(f"  {listed(topics)} not used: {error}")

    def _leave_unresolved(self, error: str) -> None:
        """Notes a choice that only the KITTI layouts need. Raises it if they alone are read for."""
        if not self._every_sensor:
            raise KittiCarlaError(error) from None
        self._unresolved = self._unresolved or error

    def _rig_and_cameras(self) -> tuple[Rig, dict[str, CameraFeed]]:
        shown, inertial = self._groups[0], self._inertial
        names = sensor_names([*self._lidars], "velodyne")
        lidars = {names[topic]: lidar for topic, lidar in self._lidars.items()}
        names = sensor_names([t for group in self._groups for t in group.pictures], "front")
        feeds = {}
        for group in self._groups:
            for key, (topic, rectifier) in group.streams.items():
                side, kind = split_stream(key)
                name = stream_name(names[group.streams[side][0]], kind)
                role = (kind or side) if group is shown else ""
                feeds[name] = CameraFeed(
                    self._images.open(topic, group.topics), rectifier.source, role
                )
        rectifiers = {
            name: to for name, (_, to) in zip(feeds, shown.streams.values(), strict=False)
        }
        sides = {side: names[topic] for side, topic in zip(SIDES, shown.pictures, strict=False)}
        rig = Rig(
            lidars={name: lidar.T_base_lidar for name, lidar in lidars.items()},
            cameras={name: feeds[name].view for name in names.values()},
            kitti=KittiChoice(
                next(iter(lidars)), sides, shown.calibration, rectifiers, self._unresolved
            ),
            imus=inertial.mounted,
            T_base_gnss=inertial.T_base_gnss,
            channels={name: lidar.reader.channels for name, lidar in lidars.items()},
        )
        return rig, feeds

    def _counting_wild_points(
        self, frames: Iterator[Sample | Gap], facts: dict[str, Any]
    ) -> Iterator[Sample | Gap]:
        yield from frames
        readers = (lidar.reader for lidar in self._lidars.values())
        facts["points_with_wild_times"] = sum(reader.outlier_points for reader in readers)
