"""Choosing KITTI's left and right camera, and the calibration that follows."""

from dataclasses import dataclass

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
from kitti_carla_ros.importing.cameras.finder import BagCamera, CameraFinder, offset_applies, place
from kitti_carla_ros.importing.options import NONE, ImportOptions, listed, named_topic
from kitti_carla_ros.importing.poses.links import FrameTree

_CURE = "Supply the calibration with --rig, or leave the cameras out with --left-topic none."
_LONGEST_MOUNT_M = 20


class SeveralCameras(KittiCarlaError):
    """The user has to choose which of them KITTI shows."""


@dataclass(frozen=True)
class CameraRig:
    streams: dict[str, tuple[str, Rectifier]]  # each of `Sample.images`: its topic and treatment
    calibration: Calibration
    plan: list[str]
    undistorts: bool = False  # whether an image is taken as raw, and redrawn
    positive_tx: bool = False  # in a pair's P, which is a common mistake
    contradiction: str = ""  # between CameraInfo's baseline and the rest of the bag

    @property
    def black_share(self) -> float:
        return max(rectifier.black_share for _, rectifier in self.streams.values())


def choose_cameras(
    finder: CameraFinder, tree: FrameTree, T_base_lidar: Array, options: ImportOptions
) -> CameraRig:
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
        return _rig_of(cameras, finder, tree, T_base_lidar, options, notes)
    if options.depth_topic:
        raise KittiCarlaError("--depth-topic needs a left camera.")
    calibration = kitti_calibration(T_base_lidar, [])
    line = "cameras: none; the calibration holds a nominal one at the LiDAR, for KITTI's readers"
    return CameraRig({}, calibration, [line, *notes])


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


def _found(
    finder: CameraFinder, tree: FrameTree, options: ImportOptions, notes: list[str]
) -> list[BagCamera]:
    calibrated: dict[str, BagCamera] = {}
    faults = []
    for topic in finder.topics:
        try:
            camera = finder.camera(topic)
        except KittiCarlaError as error:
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
    if faults and not cameras:
        raise KittiCarlaError(f"{'; '.join(faults)}. {_CURE}")
    notes += [f"  {fault}" for fault in faults]
    if len(cameras) < 2:
        return cameras
    for pair in (cameras, cameras[::-1]) if len(cameras) == 2 else ():
        if pair[0].lens.frame in tree.T_lidar and side_by_side(*_pinholes(pair, tree)):
            return pair[:1] if options.right_topic == NONE else pair
    raise SeveralCameras(
        f"the bag has several cameras that are not one stereo pair: "
        f"{listed([camera.topic for camera in cameras])}. Choose with --left-topic and "
        "--right-topic, or pass --left-topic none."
    )


def _paired(left: BagCamera, right: BagCamera) -> bool:
    """Calibrated together: P has the same rows for both, and a baseline."""
    same_rows = np.allclose(left.lens.P[1, 1:3], right.lens.P[1, 1:3], rtol=0, atol=1e-3)
    return bool(same_rows and abs(left.offset[0] - right.offset[0]) > 1e-3)


def _pinholes(cameras: list[BagCamera], tree: FrameTree) -> list[View]:
    left, *others = cameras
    views = [left.pinhole(place(left, tree))]
    for right in others:
        if _paired(left, right):
            T_right_lidar = views[0].T_view_lidar.copy()
            T_right_lidar[:3, 3] += right.offset - left.offset
            views.append(right.pinhole(T_right_lidar))
        else:
            views.append(right.pinhole(place(right, tree)))
    return views


def _rig_of(
    cameras: list[BagCamera],
    finder: CameraFinder,
    tree: FrameTree,
    T_base_lidar: Array,
    options: ImportOptions,
    notes: list[str],
) -> CameraRig:
    views = _pinholes(cameras, tree)
    targets = list(aligned(*views)) if len(views) == 2 else views
    left, sides = targets[0], ("left", "right")[: len(cameras)]
    parts = dict(zip(sides, zip(cameras, views, targets, strict=True), strict=True))
    if options.depth_topic:
        depth = _camera_named(finder, options.depth_topic, "--depth-topic")
        view = depth.pinhole(place(depth, tree))
        if np.linalg.norm(baseline_of(left, view)) > 1e-3:
            raise KittiCarlaError(
                f"{depth.topic!r} is not seen from the left camera's place; name a depth topic "
                "that is registered to it."
            )
        parts["left_depth"] = (depth, view, left)
    streams, plan = {}, []
    for name, (camera, view, target) in parts.items():
        rectifier = Rectifier(camera.published(view.T_view_lidar), target)
        streams[name] = (camera.topic, rectifier)
        plan.append(_describe(name, camera, rectifier))
    baseline = baseline_of(left, targets[-1])
    if len(cameras) == 2:
        basis = "CameraInfo's P" if _paired(*cameras) else "the transforms"
        plan.append(f"  baseline {baseline[0]:.4f} m, from {basis}")
    calibration = kitti_calibration(T_base_lidar, targets)
    if (apart_m := np.linalg.norm(left.T_view_lidar[:3, 3])) > _LONGEST_MOUNT_M:
        raise KittiCarlaError(
            f"{cameras[0].lens.frame!r} would be {apart_m:.0f} m from the LiDAR; positions are in "
            f"metres. {_CURE}"
        )
    return CameraRig(
        streams,
        calibration,
        [*plan, *_doubts(cameras[0], left, tree), *notes],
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


def _doubts(camera: BagCamera, left: View, tree: FrameTree) -> list[str]:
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
