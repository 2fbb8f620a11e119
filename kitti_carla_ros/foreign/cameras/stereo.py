"""Groups a bag's cameras into stereo pairs and single ones, and calibrates each group."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array, invert
from kitti_carla_ros.core.rectification import (
    Rectifier,
    View,
    aligned,
    baseline_of,
    side_by_side,
)
from kitti_carla_ros.core.rig import kitti_calibration
from kitti_carla_ros.core.sample import Calibration
from kitti_carla_ros.foreign.cameras.finder import (
    BagCamera,
    CameraFinder,
    LensHypothesis,
    mount_of,
    offset_applies,
)
from kitti_carla_ros.foreign.options import NONE, ImportOptions
from kitti_carla_ros.foreign.poses.links import FrameTree
from kitti_carla_ros.foreign.topics import listed, named_topic

_CURE = "Supply the calibration with --rig, or leave the cameras out with --left-topic none."
_LONGEST_MOUNT_M = 20


class SeveralCameras(KittiCarlaError):
    """The bag has several cameras, and the user has to choose which KITTI shows."""


@dataclass(frozen=True)
class CameraGroup:
    """A stereo pair, one camera, or none."""

    streams: dict[str, tuple[str, Rectifier]]  # of left, right and left_depth, each with its topic
    calibration: Calibration
    notes: list[str]
    undistorts: bool = False  # whether an image is taken as raw, and resampled
    positive_tx: bool = False  # in a pair's P, which is a common mistake
    contradiction: str = ""  # between CameraInfo's baseline and the rest of the bag
    hypothesis: LensHypothesis = field(default_factory=LensHypothesis)

    @property
    def topics(self) -> list[str]:
        return [topic for topic, _ in self.streams.values()]

    @property
    def pictures(self) -> list[str]:
        """The topics without that of the depth image."""
        return self.topics[: len(self.calibration.cameras)]

    @property
    def black_share(self) -> float:
        return max(rectifier.black_share for _, rectifier in self.streams.values())


def choose_cameras(
    finder: CameraFinder, tree: FrameTree, T_base_lidar: Array, options: ImportOptions
) -> CameraGroup:
    """Calibrates the cameras that the flags name, or else the finder's only camera or pair."""
    if options.left_topic in (None, NONE) and options.right_topic not in (None, NONE):
        raise KittiCarlaError("--right-topic needs --left-topic.")
    notes: list[str] = []
    if options.left_topic == NONE:
        cameras = []
    elif options.left_topic:
        cameras = _named(finder, tree, options, notes)
    else:
        cameras = _found(finder, tree, options, notes)
    if cameras:
        return _group_of(cameras, finder, tree, T_base_lidar, options, notes)
    if options.depth_topic:
        raise KittiCarlaError("--depth-topic needs a left camera.")
    calibration = kitti_calibration(T_base_lidar, [])
    line = "cameras: none; the calibration holds a nominal one at the LiDAR, for KITTI's readers"
    return CameraGroup({}, calibration, [line, *notes])


def group_cameras(
    finder: CameraFinder, tree: FrameTree, taken: Sequence[str]
) -> tuple[list[list[str]], list[str]]:
    """The topics of the cameras that are not taken, in pairs or alone, and notes on the rest."""

    def unlike(pair: Sequence[BagCamera]) -> bool:
        return len({re.sub(r"left|right|\d", "", camera.topic.lower()) for camera in pair}) > 1

    def look_apart(pair: Sequence[BagCamera]) -> bool:
        """Whether TF says so. P alone would pair any two cameras with the same lens."""
        axes = [tree.T_lidar[c.lens.frame][:3, 2] for c in pair if c.lens.frame in tree.T_lidar]
        return len(axes) == 2 and bool(axes[0] @ axes[1] < 0.9)

    notes: list[str] = []
    cameras, faults = _usable(
        finder.only([t for t in finder.topics if t not in taken]), tree, notes
    )
    origins = {camera.origin for topic in taken if (camera := finder.camera(topic))}
    alone = {camera.topic: camera for camera in cameras if camera.origin not in origins}
    groups = []
    for pair in sorted(combinations(alone.values(), 2), key=unlike):
        free = all(camera.topic in alone for camera in pair)
        if free and not look_apart(pair) and _left_and_right(list(pair), tree):
            groups.append([alone.pop(camera.topic).topic for camera in pair])
    return groups + [[topic] for topic in alone], notes + [f"  {fault}" for fault in faults]


def _camera_named(finder: CameraFinder, name: str, flag: str) -> BagCamera:
    topic = named_topic(name, finder.topics, flag)
    try:
        camera = finder.camera(topic)
    except KittiCarlaError as error:
        raise KittiCarlaError(f"{topic!r} cannot be used: {error}. {_CURE}") from None
    if camera is None:
        raise KittiCarlaError(f"{topic!r} has no calibrated CameraInfo. {_CURE}")
    if camera.depth != (flag == "--depth-topic"):
        raise KittiCarlaError(f"{flag}: {topic!r} holds {'' if camera.depth else 'no '}depth.")
    return camera


def _named(
    finder: CameraFinder, tree: FrameTree, options: ImportOptions, notes: list[str]
) -> list[BagCamera]:
    names = {"--left-topic": options.left_topic, "--right-topic": options.right_topic}
    cameras = [_camera_named(finder, n, flag) for flag, n in names.items() if n and n != NONE]
    try:
        views = _pinholes(cameras, tree)
    except KittiCarlaError as error:
        raise KittiCarlaError(f"{error}. {_CURE}") from None
    if len(views) == 2 and not side_by_side(*views):
        raise KittiCarlaError(
            f"{cameras[1].topic!r} does not look the same way as {cameras[0].topic!r} from its "
            "right, so they are no stereo pair; swap them, or leave --right-topic out."
        )
    if others := [t for t in finder.topics if t not in [camera.topic for camera in cameras]]:
        notes.append(f"  other image topics: {listed(others)}")
    return cameras


def _usable(
    finder: CameraFinder, tree: FrameTree, notes: list[str]
) -> tuple[list[BagCamera], list[str]]:
    """Each calibrated and mounted camera once, and what is wrong with those that are not."""
    calibrated: dict[str, BagCamera] = {}
    faults = []
    for topic in finder.topics:
        try:
            camera = finder.camera(topic)
        except KittiCarlaError as error:
            if topic in finder.given:  # the user's own word must not be dropped with a note
                raise KittiCarlaError(f"--rig: {topic!r} cannot be used: {error}.") from None
            faults.append(f"{topic!r} cannot be used: {error}")
            continue
        if camera is None:
            notes.append(f"  {topic!r} is not used: it has no calibrated CameraInfo (see --rig)")
        elif camera.depth:
            notes.append(f"  {topic!r} is not used: it holds depth (see --depth-topic)")
        elif calibrated.setdefault(camera.origin, camera) is not camera:
            notes.append(f"  {topic!r} is not used: it repeats a camera (see --left-topic)")
    cameras = []
    for camera in calibrated.values():
        # A calibrated pair's P places the right camera, even where TF does not.
        partners = [camera, *(other for other in calibrated.values() if _paired(other, camera))]
        if any(partner.lens.frame in tree.T_lidar for partner in partners):
            cameras.append(camera)
        else:
            faults.append(
                f"{camera.topic!r} cannot be used: {tree.missing_link(camera.lens.frame)}"
            )
    return cameras, faults


def _found(
    finder: CameraFinder, tree: FrameTree, options: ImportOptions, notes: list[str]
) -> list[BagCamera]:
    cameras, faults = _usable(finder, tree, notes)
    if faults and not cameras:
        raise KittiCarlaError(f"{'; '.join(faults)}. {_CURE}")
    notes += [f"  {fault}" for fault in faults]
    if len(cameras) < 2:
        return cameras
    if len(cameras) == 2 and (pair := _left_and_right(cameras, tree)):
        return pair[:1] if options.right_topic == NONE else pair
    raise SeveralCameras(
        f"the bag has several cameras that are not one stereo pair: "
        f"{listed([camera.topic for camera in cameras])}. Choose with --left-topic and "
        "--right-topic, or pass --left-topic none."
    )


def _left_and_right(cameras: list[BagCamera], tree: FrameTree) -> list[BagCamera]:
    """The two cameras in that order, or none if they are no stereo pair."""
    for pair in (cameras, cameras[::-1]):
        placed = all(c.lens.frame in tree.T_lidar for c in (pair[:1] if _paired(*pair) else pair))
        if placed and side_by_side(*_pinholes(pair, tree)):
            return pair
    return []


def _paired(left: BagCamera, right: BagCamera) -> bool:
    """Whether they were calibrated together: P has the same rows for both, and a baseline."""
    same_rows = np.allclose(left.lens.P[1, 1:3], right.lens.P[1, 1:3], rtol=0, atol=1e-3)
    return bool(same_rows and abs(left.offset[0] - right.offset[0]) > 1e-3)


def _pinholes(cameras: list[BagCamera], tree: FrameTree) -> list[View]:
    left, *others = cameras
    views = [left.pinhole(mount_of(left, tree))]
    for right in others:
        if _paired(left, right):
            T_right_lidar = views[0].T_view_lidar.copy()
            T_right_lidar[:3, 3] += right.offset - left.offset
            views.append(right.pinhole(T_right_lidar))
        else:
            views.append(right.pinhole(mount_of(right, tree)))
    return views


def _group_of(
    cameras: list[BagCamera],
    finder: CameraFinder,
    tree: FrameTree,
    T_base_lidar: Array,
    options: ImportOptions,
    notes: list[str],
) -> CameraGroup:
    views = _pinholes(cameras, tree)
    targets = list(aligned(*views)) if len(views) == 2 else views
    left, sides = targets[0], ("left", "right")[: len(cameras)]
    parts = dict(zip(sides, zip(cameras, views, targets, strict=True), strict=True))
    if options.depth_topic:
        depth = _camera_named(finder, options.depth_topic, "--depth-topic")
        view = depth.pinhole(mount_of(depth, tree))
        if np.linalg.norm(baseline_of(left, view)) > 1e-3:
            raise KittiCarlaError(
                f"{depth.topic!r} is not seen from the left camera's place; name a depth topic "
                "that is registered to it."
            )
        parts["left_depth"] = (depth, view, left)
    streams, lines = {}, []
    for name, (camera, view, target) in parts.items():
        rectifier = Rectifier(camera.published(view.T_view_lidar), target)
        streams[name] = (camera.topic, rectifier)
        lines.append(_describe(name, camera, rectifier))
    baseline = baseline_of(left, targets[-1])
    if len(cameras) == 2:
        basis = "CameraInfo's P" if _paired(*cameras) else "the transforms"
        lines.append(f"  baseline {baseline[0]:.4f} m, from {basis}")
    calibration = kitti_calibration(T_base_lidar, targets)
    if (apart_m := np.linalg.norm(left.T_view_lidar[:3, 3])) > _LONGEST_MOUNT_M:
        raise KittiCarlaError(
            f"{cameras[0].lens.frame!r} would be {apart_m:.0f} m from the LiDAR; positions are in "
            f"metres. {_CURE}"
        )
    return CameraGroup(
        streams,
        calibration,
        [*lines, *_mount_notes(cameras[0], left, tree), *notes],
        any(streams[side][1].resamples and not parts[side][0].rectified for side in sides),
        len(cameras) == 2 and _paired(*cameras) and cameras[0].offset[0] > 0,
        _contradiction(cameras[0], cameras[1], baseline[0], tree) if len(cameras) == 2 else "",
    )


def _contradiction(left: BagCamera, right: BagCamera, baseline_m: float, tree: FrameTree) -> str:
    found = f"{right.topic!r} would be {baseline_m:.3g} m to the right of {left.topic!r}"
    if baseline_m > _LONGEST_MOUNT_M:
        return found
    if not _paired(left, right):
        return ""
    if {left.lens.frame, right.lens.frame} <= tree.T_lidar.keys():
        by_tf_m = (invert(tree.T_lidar[left.lens.frame]) @ tree.T_lidar[right.lens.frame])[0, 3]
        if abs(by_tf_m) > 1e-3:
            agree = abs(by_tf_m - baseline_m) < 0.25 * baseline_m
            return "" if agree else f"by P, {found}, and by TF {by_tf_m:.3g} m"
    swapped = "right" in left.topic.lower() and "left" in right.topic.lower()
    return f"by P, {found}" if swapped and left.offset[0] > 0 else ""


def _describe(name: str, camera: BagCamera, rectifier: Rectifier) -> str:
    origin = "the rig file" if camera.origin == camera.topic else repr(camera.origin)
    work = "will be rectified (see --rectified)" if rectifier.resamples else "needs no rectifying"
    width, height = camera.lens.size_wh
    return (
        f"{name.replace('_', ' ')} camera: {camera.topic!r} in frame {camera.lens.frame!r}, "
        f"{width} x {height}, calibrated by {origin}; it {work}"
    )


def _mount_notes(camera: BagCamera, left: View, tree: FrameTree) -> list[str]:
    lines = []
    if camera.offset.any():
        verdict = "applied on top of" if offset_applies(camera, tree) else "already part of"
        lines.append(
            f"  the left P holds an offset of {np.linalg.norm(camera.offset):.4f} m, taken as "
            f"{verdict} the transform to {camera.lens.frame!r}"
        )
    if left.T_view_lidar[2, 2] > 0.9:
        lines.append(
            f"  warning: {camera.lens.frame!r} looks along the LiDAR's z axis. If it is a body "
            "frame, not an optical one (z forward), the calibration is wrong: correct it with --rig"
        )
    return lines
