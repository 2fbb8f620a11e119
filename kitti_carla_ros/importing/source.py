"""Anyone's bag as a `Source`."""

import hashlib
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

from kitti_carla_ros.bags.reading import Bag
from kitti_carla_ros.core.rig import Rig
from kitti_carla_ros.core.sample import SIDES, Gap, Sample, Source
from kitti_carla_ros.importing.calibration_files import RigReader
from kitti_carla_ros.importing.cameras.finder import CameraFinder, LensReading
from kitti_carla_ros.importing.cameras.lenses import CAMERA_INFO
from kitti_carla_ros.importing.cameras.stereo import SeveralCameras
from kitti_carla_ros.importing.cameras.stream import BagImages
from kitti_carla_ros.importing.cameras.trial import settle_cameras
from kitti_carla_ros.importing.clocks import Clocks, time_offsets_ns
from kitti_carla_ros.importing.inertial import Inertial
from kitti_carla_ros.importing.lidar.messages import CLOUD_TYPES, first_frames
from kitti_carla_ros.importing.lidar.packets import with_packets_decoded
from kitti_carla_ros.importing.lidar.stream import PACKETS, SweepReader, choose_lidar_topic
from kitti_carla_ros.importing.navigation import imus_by_rank
from kitti_carla_ros.importing.options import ESTIMATE, NONE, ImportOptions, listed
from kitti_carla_ros.importing.other_sensors import OtherSensors
from kitti_carla_ros.importing.poses.placement import place_clouds
from kitti_carla_ros.importing.rig_file import require_joined
from kitti_carla_ros.importing.sampler import Sampler
from kitti_carla_ros.importing.summary import BagSummary

NOT_THE_TRUTH = "THE POSES ARE ESTIMATED FROM THE SCANS. THEY ARE NOT GROUND TRUTH."


def open_foreign(
    bag: Bag, options: ImportOptions, *, kitti: bool = True, any_rig: bool = False
) -> Source:
    """`kitti` and `any_rig` say which kinds of layout will be written.

    KITTI's need one LiDAR and one pair chosen, and only the others need the remaining sensors read.
    """
    part, start_ns = options.part, bag.start_ns if options.part.cuts else 0
    bag = bag.around(part.span_ns(start_ns)) if part.cuts else bag
    bag = with_packets_decoded(bag, options.lidar_topic)
    summary = BagSummary(bag, choose_lidar_topic(bag, options, any_will_do=not kitti))
    lidar = SweepReader(bag, summary, options)
    imu_frame = next((imu.frame for imu in imus_by_rank(summary.readings, options)), "")
    rig = RigReader(bag, summary.lidar_frame, imu_frame, options).read(options.rig_files)
    offsets_ns = time_offsets_ns(bag, rig.time_offsets_s, options)
    clocks = Clocks(summary.lidar_topic, lidar.timeline, offsets_ns, options)
    placement = place_clouds(lidar, summary, rig, clocks, options)
    reading = placement.reading
    finder = CameraFinder(bag, summary, rig)
    if any(own.transforms for own in rig.own):
        used = (options.world_frame, options.pose_frame, placement.base_frame if reading else None)
        known = {*summary.frames, *finder.frames, *rig.borrowed_frames, *filter(None, used)}
        require_joined(rig.own, known | set(first_frames(bag).values()))

    images = BagImages(bag, int(lidar.spans_ns[1][-1]), clocks, options.image_bits)
    try:
        cameras, lens_reading = settle_cameras(finder, placement, images.open, options)
    except SeveralCameras:
        if kitti:
            raise
        no_pair = options.model_copy(update={"left_topic": NONE})
        cameras, lens_reading = settle_cameras(finder, placement, images.open, no_pair)
        cameras = replace(cameras, plan=[])
    topics = [topic for topic, _ in cameras.streams.values()]
    images.share_scale(topics)
    streams = {
        name: (images.open(t), rectifier) for name, (t, rectifier) in cameras.streams.items()
    }
    # Now, so that the written times are the same whichever other sensors are read.
    output_offset_ns = clocks.output_offset_ns

    others, main_name, names = OtherSensors(placement), "velodyne", list(SIDES)
    if any_rig or options.merge_lidars:
        main_name = others.add_lidars(bag, summary.lidar_topic, clocks, options)
    if any_rig and options.left_topic != NONE:
        shown = topics[: len(cameras.calibration.cameras)]
        names = others.add_cameras(finder.reading(lens_reading), images, shown)
    inertial = Inertial(summary.readings, placement, clocks, options)
    shown_rig = Rig.of_calibration(cameras.calibration, names)

    deskewed = reading is not None and (lidar.timed or reading.deskewed)
    plan = [*part.plan, *lidar.plan, *cameras.plan, *images.plan(topics), *placement.plan]
    if deskewed and (streams or lidar.timed):
        plan.append(f"de-skew: to {'the left image' if streams else 'mid-sweep'}")
    plan += [*others.plan, *inertial.plan, *clocks.plan]
    plan += _left_out(bag, {summary.lidar_topic, *topics, *others.topics, *inertial.topics})
    unreadable = [f"{n} unusable messages on {topic!r}" for topic, n in summary.unreadable.items()]
    plan += [f"warning: {text}" for text in (*bag.warnings, *placement.tree.warnings, *unreadable)]
    facts: dict[str, Any] = {
        "bag": bag.path.resolve().name,
        "choices": options.model_dump(mode="json", exclude_defaults=True),
        "plan": plan,
        "poses": reading is not None,
        "poses_estimated": options.poses == ESTIMATE,
        "point_times": lidar.timed,
        "deskewed": deskewed,
        "input_messages": {t: bag.topics[t].count for t in (summary.lidar_topic, *topics)},
    }
    # A folder that was made on the bag's word alone must not be continued against it.
    overruled = [*placement.overruled, *images.overruled(topics)]
    if lens_reading != LensReading(rectified=options.rectified):
        overruled.append(repr(lens_reading))
    decided = bag.fingerprint() + options.identity + rig.identity + "".join(overruled)
    origin_ns = start_ns + lidar.lead_ns
    sampler = Sampler(lidar, main_name, streams, names, reading, others, inertial)
    frames = sampler.frames(part, origin_ns, output_offset_ns)
    counts = {} if part.cuts else {topic: bag.topics[topic].count for topic in topics}
    return Source(
        rig=replace(
            shown_rig,
            lidars={main_name: cameras.calibration.T_base_lidar, **others.lidars},
            cameras={**shown_rig.cameras, **others.cameras},
            imus=inertial.mounted,
            T_base_gnss=inertial.T_base_gnss,
        ),
        frames=_counted(frames, lidar, counts, facts),
        frames_expected=lidar.expected_in(part, origin_ns),
        identity=hashlib.sha256(decided.encode()).hexdigest(),
        plan=plan,
        facts=facts,
        has_poses=reading is not None,
        readings=lambda: inertial.readings(output_offset_ns),
        remarks=(NOT_THE_TRUTH,) * (options.poses == ESTIMATE),
    )


def _left_out(bag: Bag, used: Collection[str]) -> list[str]:
    def is_sensor(msgtype: str) -> bool:
        standard = msgtype.startswith(("sensor_msgs/", "radar_msgs/", "gps_msgs/"))
        return msgtype != CAMERA_INFO and bool(
            standard or msgtype in CLOUD_TYPES or PACKETS.search(msgtype)
        )

    topics = [t for t in bag.topics.values() if t.count != 0 and t.name not in used]
    names = sorted(topic.name for topic in topics if is_sensor(topic.msgtype))
    return [f"sensor topics left out: {listed(names)}"] if names else []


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
            item = replace(item, poses_estimated=facts["poses_estimated"])
        yield item
    facts["largest_image_offset_s"] = apart_ns / 1e9
    facts["images_unused"] = {topic: count - written for topic, count in images.items() if count}
    facts["points_with_wild_times"] = lidar.wild_points
