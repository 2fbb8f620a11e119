"""Tries the readings of a bag's CameraInfo on its images, and keeps the one that fits."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import cv2
import numpy as np

from kitti_carla_ros.check.texture import correlation, detail_of, explains
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array, project, transform_points
from kitti_carla_ros.datasets.kitti.images import in_view
from kitti_carla_ros.importing.cameras.finder import CameraFinder, LensReading
from kitti_carla_ros.importing.cameras.stereo import CameraRig, choose_cameras
from kitti_carla_ros.importing.cameras.stream import ImageStream
from kitti_carla_ros.importing.lidar.point_times import USUAL_SWEEP_NS
from kitti_carla_ros.importing.lidar.stream import Scan
from kitti_carla_ros.importing.options import ImportOptions
from kitti_carla_ros.importing.poses.placement import Placement

_MOST_BLACK = 0.2  # of a rectified image
_NOISE = 0.005  # of a correlation
_Picture = tuple[int, Array]  # a stamp, and grey pixels
_Pictures = Mapping[str, list[_Picture]]  # by topic: the one of a scan, and the one after

_BASELINES = {
    "negated": "P's last column has the wrong sign, and is turned round",
    "dropped": "P's last column is left out",
}


def settle_cameras(
    finder: CameraFinder,
    placement: Placement,
    open_stream: Callable[[str], ImageStream],
    options: ImportOptions,
) -> tuple[CameraRig, LensReading]:
    """The rig, and how CameraInfo had to be read for it."""

    def rig_of(reading: LensReading) -> CameraRig:
        tree, T_base_lidar = placement.tree, placement.T_base_lidar
        return choose_cameras(finder.reading(reading), tree, T_base_lidar, options)

    def tried(other: LensReading) -> tuple[CameraRig, float, float]:
        """That reading's rig, and how well the images agree under the present one and under it."""
        try:
            other_rig = rig_of(other)
        except KittiCarlaError:
            other_rig = rig
        given, repaired = _agreements([rig, other_rig], placement, open_stream)
        return other_rig, given, repaired

    reading, rig, lines = _consistent(rig_of, LensReading(rectified=options.rectified))
    if rig.undistorts and not (options.rectified or options.unrectified):
        other, given, repaired = tried(replace(reading, rectified=True))
        lines.append(_rectified_or_not(given, repaired, rig.black_share))
        if _surely_better(repaired, given):
            reading, rig = replace(reading, rectified=True), other
    if rig.positive_tx:
        other, given, repaired = tried(replace(reading, baseline="negated"))
        if _surely_better(repaired, given) and not other.contradiction:
            reading, rig = replace(reading, baseline="negated"), other
            lines.append(f"  left and right do not match as stated: {_BASELINES['negated']}")
    return replace(rig, plan=[*rig.plan, *lines]), reading


def _surely_better(score: float, other: float) -> bool:
    return explains(other, score) or _gains(score, other, 2.0)


def _gains(score: float, other: float, share: float) -> bool:
    """Whether `score` leads by that share of what still lacks to a correlation of 1: clean images
    need little.
    """
    return score > 0.5 and score - other > max(_NOISE, share * (1 - score))


def _rectified_or_not(given: float, repaired: float, black_share: float) -> str:
    """The plan's line. Raises where the images raise a doubt that they do not settle."""
    figures = f"{repaired:.2f} as they are, and by {given:.2f} when rectified"
    if _surely_better(repaired, given):
        return (
            "  the images are rectified already, whatever CameraInfo says: at the LiDAR's points "
            f"they correlate by {figures} (see --unrectified)"
        )
    if explains(repaired, given) or _gains(given, repaired, 0.5):
        return f"  the images bear that out: they correlate by {figures}"
    if black_share > _MOST_BLACK or _gains(repaired, given, 0.1):
        raise KittiCarlaError(
            f"the images may be rectified already: they correlate by {figures}, which would leave "
            f"{black_share:.0%} of one black. If straight edges in them are straight, pass "
            "--rectified; if not, pass --unrectified."
        )
    return "  the images do not tell whether they are rectified already"


def _consistent(
    rig_of: Callable[[LensReading], CameraRig], stated: LensReading
) -> tuple[LensReading, CameraRig, list[str]]:
    """The first reading of P's last column that neither TF nor the topics' names contradict."""
    try:
        rig = rig_of(stated)
        if not rig.contradiction:
            return stated, rig, []
        error = KittiCarlaError(
            f"{rig.contradiction}. Give the cameras' calibration with --rig, or use one camera "
            "with --right-topic none."
        )
        cause = rig.contradiction
    except KittiCarlaError as caught:
        error, cause = caught, "as stated, the cameras are no pair"
    for baseline, repair in _BASELINES.items():
        reading = replace(stated, baseline=baseline)
        try:
            rig = rig_of(reading)
        except KittiCarlaError:
            continue
        if not rig.contradiction and len(rig.calibration.cameras) == 2:
            return reading, rig, [f"  {cause}: {repair} (see --rig)"]
    raise error


def _agreements(
    rigs: list[CameraRig], placement: Placement, open_stream: Callable[[str], ImageStream]
) -> list[float]:
    """For each rig, how alike the LiDAR's points look in two images. Zero if that is unknown."""
    topics = {rig.streams[side][0] for rig in rigs for side in rig.calibration.cameras}
    scores = []
    streams = {topic: open_stream(topic) for topic in topics}
    for scan in placement.trial.probes:
        pictures = {topic: _pictures(stream, scan) for topic, stream in streams.items()}
        try:
            scores.append([_agreement(rig, placement, scan, pictures) for rig in rigs])
        except KittiCarlaError:
            continue  # that frame will be listed as a gap
    told = [row for row in scores if any(row)]
    return [float(score) for score in np.median(told or [[0.0] * len(rigs)], axis=0)]


def _pictures(stream: ImageStream, scan: Scan) -> list[_Picture]:
    pictures = []
    for stamp_ns in (scan.middle_ns, scan.middle_ns + USUAL_SWEEP_NS):
        try:
            if image := stream.take(stamp_ns, USUAL_SWEEP_NS):
                pixels = stream.pixels(image)
                grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY) if pixels.ndim == 3 else pixels
                pictures.append((image.stamp_ns, grey))
        except KittiCarlaError:
            break
    return pictures


def _agreement(rig: CameraRig, placement: Placement, scan: Scan, pictures: _Pictures) -> float:
    """Between left and right, or with one camera between two of its images."""
    calibration, reading = rig.calibration, placement.reading
    stereo = len(calibration.cameras) == 2
    wanted = (("left", 0), ("right", 0) if stereo else ("left", 1))
    views = []
    for (side, index), P in zip(wanted, (calibration.P_left, calibration.P_right), strict=True):
        topic, rectifier = rig.streams[side]
        if index >= len(pictures[topic]) or not (stereo or reading):
            return 0.0
        stamp_ns, grey = pictures[topic][index]
        points = reading.points_at(scan, stamp_ns) if reading else scan.sweep.points
        if points is None:
            return 0.0
        views.append(
            (detail_of(rectifier(grey)), P, transform_points(calibration.T_cam0_lidar, points))
        )
    (first, P_first, here), (second, P_second, there) = views
    seen = in_view(here, P_first, calibration.image_size_wh)[0]
    # Lenses bend the rim of an image, so its middle tells little.
    outward = np.linalg.norm(here[seen, :2], axis=1) / here[seen, 2]
    seen = seen[(there[seen, 2] > 0) & (outward >= np.median(outward if len(seen) else 0))]
    seen = seen[:: len(seen) // 10_000 + 1]
    return correlation(
        first, project(P_first, here[seen])[0], second, project(P_second, there[seen])[0]
    )
