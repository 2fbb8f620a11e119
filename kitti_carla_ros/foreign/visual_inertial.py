"""Opens a foreign bag without a LiDAR. Its IMU gives the clock, and the frame of all mounts."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kitti_carla_ros.bags.reading import Bag
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array, invert
from kitti_carla_ros.core.rig import Rig
from kitti_carla_ros.core.sample import Gap, Sample, Source
from kitti_carla_ros.foreign.accounting import finished, left_out
from kitti_carla_ros.foreign.calibration_files import GivenCalibration
from kitti_carla_ros.foreign.cameras.finder import CameraFinder, LensHypothesis
from kitti_carla_ros.foreign.cameras.stereo import CameraGroup, choose_cameras, group_cameras
from kitti_carla_ros.foreign.cameras.stream import BagImages, StampedImage
from kitti_carla_ros.foreign.cameras.trial import consistent_group
from kitti_carla_ros.foreign.clocks import Clocks, Timeline, time_offsets_ns
from kitti_carla_ros.foreign.inertial import Inertial
from kitti_carla_ros.foreign.navigation import imus_by_rank
from kitti_carla_ros.foreign.options import ESTIMATE, NONE, ImportOptions
from kitti_carla_ros.foreign.poses.links import FrameTree
from kitti_carla_ros.foreign.poses.sources import PoseSource, find_poses, preferred
from kitti_carla_ros.foreign.poses.supplied import from_file
from kitti_carla_ros.foreign.poses.tracks import PoseChain
from kitti_carla_ros.foreign.sampler import CameraFeed
from kitti_carla_ros.foreign.survey import BagSurvey
from kitti_carla_ros.foreign.topics import listed, sensor_names
from kitti_carla_ros.foreign.vehicle_rig import with_kitti_choice

_FRAME_NS = 100_000_000
_PAUSE_NS = 1_000_000_000  # after so long without an image, frames begin anew
_ONLY_WITH_LIDAR = {
    *("time_field", "time_unit", "stamp_at", "intensity_max", "deskewed", "merge_lidars"),
    *("depth_topic", "velodyne_model", "velodyne_calibration"),
}
_NO_KITTI = (
    "no point cloud is read from this bag, and most layouts need one. Cameras and an IMU alone "
    "fill --layouts euroc and rosbag."
)


class _Window(NamedTuple):
    start_ns: int
    images: dict[str, list[StampedImage]]  # by camera


def open_visual_inertial(bag: Bag, options: ImportOptions, typed: ImportOptions) -> Source:
    """`typed` are the options as the manifest and the identity hold them."""
    _refuse_lidar_flags(options)
    part, start_ns = options.part, bag.start_ns if options.part.cuts else 0
    bag = bag.around(part.span_ns(start_ns)) if part.cuts else bag
    options, survey = with_kitti_choice(bag, options), BagSurvey(bag, [])
    usable = (i for i in imus_by_rank(survey.readings, options) if i.incomplete <= i.count / 2)
    if (imu := next(usable, None)) is None:
        raise KittiCarlaError(
            f"neither a point cloud nor an IMU is read from {bag.path}, and every layout needs one "
            "of them. --dry-run lists what the bag holds."
        )
    timeline = Timeline(*(times_ns[~imu.timeline.outliers()] for times_ns in imu.timeline))
    # KITTI's files place their cameras and their IMU from the LiDAR, which thus joins them.
    given = GivenCalibration(bag, survey, "kitti_velodyne", options)
    offsets_ns = time_offsets_ns(bag, given.time_offsets_s, options)
    clocks = Clocks(imu.topic, timeline, offsets_ns, options, "the IMU")
    tree = FrameTree(survey.links.values(), given.mounts, imu.frame)
    finder = CameraFinder(bag, survey, given.lenses, options)
    given.require_joined(
        lambda: {*survey.frames, *finder.frames, options.world_frame, options.pose_frame}
    )
    groups, camera_notes = _camera_groups(finder, tree, options)
    poses, pose_notes = _poses(survey, tree, timeline.stamps_ns, clocks, options)
    motion = poses.motion if poses else None
    T_base = tree.fixed_to(poses.base_frame if poses else tree.body_frame())
    images = BagImages(bag, int(timeline.stamps_ns.max()), clocks, options)
    camera_notes += [note for group in groups for note in images.notes(group.topics)]
    cameras = _feeds(groups, images, T_base[imu.frame])
    offset_ns = clocks.output_offset_ns
    inertial = Inertial(survey.readings, T_base, motion, clocks, options)
    views = {name: camera.view for name, camera in cameras.items()}
    rig = Rig.of_sensors({}, views, [*views][: len(groups[0].pictures)], inertial.mounted)
    rig = replace(
        rig, kitti=replace(rig.kitti, unresolved=_NO_KITTI), T_base_gnss=inertial.T_base_gnss
    )
    topics = [camera.stream.topic for camera in cameras.values()]
    plan = [
        *part.plan,
        f"LiDAR: none, so frames come at 10 Hz on the clock of {imu.topic!r}",
        *given.notes,
        *camera_notes,
        "  without scans, the calibration is taken as stated",
        *pose_notes,
        *inertial.notes,
        *survey.notes,
        *clocks.notes,
        *left_out(bag, {*topics, *inertial.topics}),
        *(f"warning: {text}" for text in (*bag.warnings, *tree.warnings, *survey.warnings)),
    ]
    facts: dict[str, Any] = {
        "bag": bag.path.resolve().name,
        "choices": typed.model_dump(mode="json", exclude_defaults=True),
        "plan": plan,
        "poses": bool(poses),
        "poses_estimated": False,
        "input_messages": {topic: bag.topics[topic].count for topic in (imu.topic, *topics)},
    }
    decided = hashlib.sha256(
        f"no LiDAR{bag.fingerprint()}{typed.identity}{given.identity}".encode()
    )
    if isinstance(options.poses, Path):
        decided.update(options.poses.expanduser().read_bytes())
    origin_ns = start_ns + int(np.median(timeline.stamps_ns - timeline.logs_ns))
    windows = _windows(cameras, int(timeline.stamps_ns.min()) - _PAUSE_NS)
    windows = part.of(windows, origin_ns, lambda window: window.start_ns)
    frames = (_sample(window, cameras, motion) for window in windows)
    return Source(
        rig=rig,
        frames=finished(frames, bag, part, cameras, inertial, offset_ns, facts),
        frames_expected=part.count(_frame_starts_ns(timeline.stamps_ns), origin_ns),
        identity=decided.hexdigest(),
        plan=plan,
        facts=facts,
        has_poses=bool(poses),
        readings=lambda: inertial.readings(offset_ns),
    )


def _refuse_lidar_flags(options: ImportOptions) -> None:
    given = options.model_dump(include=_ONLY_WITH_LIDAR, exclude_defaults=True)
    flags = [f"--{name.replace('_', '-')}" for name in given]
    if flags := flags + ["--poses estimate"] * (options.poses == ESTIMATE):
        raise KittiCarlaError(f"no LiDAR is read from this bag; drop {', '.join(flags)}.")


def _camera_groups(
    finder: CameraFinder, tree: FrameTree, options: ImportOptions
) -> tuple[list[CameraGroup], list[str]]:
    """The cameras that the flags name, then stereo pairs, then the rest; and notes on them."""
    groups, notes = [], []

    def add(own: CameraFinder, flags: ImportOptions) -> None:
        group, repairs = consistent_group(
            lambda lenses: choose_cameras(own.assuming(lenses), tree, np.eye(4), flags),
            LensHypothesis(rectified=options.rectified),
        )
        groups.append(group)
        for topic, rectifier in group.streams.values():
            view = rectifier.source
            place = ", ".join(f"{m + 0:.3f}" for m in invert(view.T_view_lidar)[:3, 3].round(3))
            lens = "with distortion (see --rectified)" if view.distorted else "without distortion"
            size = " x ".join(map(str, view.size_wh))
            notes.append(f"camera: {topic!r}, {size}, {lens}, at {place} m from the IMU")
        notes.extend(repairs)

    if options.left_topic == NONE:
        raise KittiCarlaError("without a LiDAR, the cameras are needed; drop --left-topic none.")
    if options.left_topic or options.right_topic:
        add(finder, options)
    others, unused = group_cameras(finder, tree, groups[0].topics if groups else [])
    for topics in others:
        try:
            add(
                finder.only(topics),
                options.model_copy(update={"left_topic": None, "right_topic": None}),
            )
        except KittiCarlaError as error:
            unused.append(f"  {listed(topics)} not used: {error}")
    if not groups:
        why = "; ".join(note.strip() for note in unused) or "it has no image topic"
        raise KittiCarlaError(
            f"the bag has no point cloud and no usable camera: {why}. Give each camera's lens and "
            "its transform to the IMU with --rig, as in Kalibr's camchain-imucam.yaml."
        )
    return groups, notes + unused


def _feeds(
    groups: list[CameraGroup], images: BagImages, T_base_imu: Array
) -> dict[str, CameraFeed]:
    names = sensor_names([topic for group in groups for topic in group.topics], "front")
    feeds = {}
    for group in groups:
        for topic, rectifier in group.streams.values():
            # The view is placed from the IMU. In a rig without a LiDAR it is from base_link.
            view = rectifier.source
            view = replace(view, T_view_lidar=view.T_view_lidar @ invert(T_base_imu))
            feeds[names[topic]] = CameraFeed(images.open(topic, group.topics), view, "")
    return feeds


def _poses(
    survey: BagSurvey, tree: FrameTree, stamps_ns: Array, clocks: Clocks, options: ImportOptions
) -> tuple[PoseSource | None, list[str]]:
    """Only those that a flag names: nothing tests them, and a bag's are often an estimator's."""
    starts_ns = _frame_starts_ns(stamps_ns)
    if isinstance(options.poses, Path):
        source, notes = from_file(options.poses, None, tree, clocks, options), []
        if not source.motion.covers(starts_ns, starts_ns).any():
            raise KittiCarlaError(
                f"the times of {options.poses} are not the IMU's; see --time-offset poses=SECONDS."
            )
    elif options.pose_topic != NONE and (
        options.pose_topic or options.pose_frame or options.world_frame
    ):
        links = list(survey.links.values())
        source = preferred(find_poses(links, tree, (starts_ns, starts_ns), clocks, options, "")[0])
        notes = clocks.adopt(source.topic, source.timeline)[1]
    else:
        return None, ["poses: none; name true ones with --pose-topic or --poses"]
    return source, [f"poses: {source.topic!r}, {source.description}; taken as true", *notes]


def _frame_starts_ns(stamps_ns: Array) -> Array:
    """About one instant for each frame of the time that the stamps cover."""
    return np.asarray(stamps_ns[np.unique(stamps_ns // _FRAME_NS, return_index=True)[1]])


def _windows(cameras: Mapping[str, CameraFeed], first_ns: int) -> Iterator[_Window]:
    streams = {name: camera.stream.every for name, camera in cameras.items()}
    for stream in streams.values():
        stream.take(first_ns, first_ns - 1)  # passes over stamps that are wildly early
    start_ns = None
    while waiting_ns := [ns for own in streams.values() if (ns := own.next_ns) is not None]:
        if start_ns is None or min(waiting_ns) > start_ns + _PAUSE_NS:
            start_ns = min(waiting_ns)
        end_ns = start_ns + _FRAME_NS - 1
        yield _Window(start_ns, {name: own.take(start_ns, end_ns) for name, own in streams.items()})
        start_ns += _FRAME_NS


def _sample(
    window: _Window, cameras: Mapping[str, CameraFeed], motion: PoseChain | None
) -> Sample | Gap:
    middle_ns = window.start_ns + _FRAME_NS // 2
    series = {name: cameras[name].series(images, {}) for name, images in window.images.items()}
    nearest_ns = {
        name: min(own, key=lambda ns: abs(ns - middle_ns)) for name, own in series.items() if own
    }
    stamp_ns = next(iter(nearest_ns.values()), middle_ns)
    span_ns = [stamp_ns, *(ns for own in series.values() for ns in own)]
    poses = motion.trajectory(min(span_ns), max(span_ns), stamp_ns) if motion else None
    if motion and poses is None:
        return Gap(stamp_ns, "no poses cover the images (leave the poses out to keep them)")
    images = {name: series[name][ns] for name, ns in nearest_ns.items()}
    return Sample(stamp_ns, {}, poses, images, nearest_ns, image_series=series)
