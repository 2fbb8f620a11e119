"""Tests a bag's CameraInfo against its images, and corrects the common mistakes."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import cv2
import numpy as np

from kitti_carla_ros.check.texture import correlation, detail_of, explains
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array, project, transform_points
from kitti_carla_ros.datasets.kitti.images import in_view
from kitti_carla_ros.foreign.cameras.finder import CameraFinder, LensHypothesis
from kitti_carla_ros.foreign.cameras.stereo import CameraGroup, choose_cameras
from kitti_carla_ros.foreign.cameras.stream import BagImages, ImageStream
from kitti_carla_ros.foreign.lidar.point_times import USUAL_SWEEP_NS
from kitti_carla_ros.foreign.lidar.stream import Scan
from kitti_carla_ros.foreign.options import ImportOptions
from kitti_carla_ros.foreign.poses.placement import Placement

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
    images: BagImages,
    options: ImportOptions,
    others_rectified: bool = False,
) -> CameraGroup:
    """Calibrates the finder's camera or pair under the hypothesis that fits its images.

    `others_rectified` says that the bag's other cameras proved to be rectified already.
    """

    def group_of(hypothesis: LensHypothesis) -> CameraGroup:
        tree, T_base_lidar = placement.tree, placement.lidar.T_base_lidar
        group = choose_cameras(finder.assuming(hypothesis), tree, T_base_lidar, options)
        return replace(group, hypothesis=hypothesis)

    def tried(hypothesis: LensHypothesis) -> tuple[CameraGroup, float, float]:
        """The candidate calibration, and the image scores of the current and the candidate one."""
        try:
            candidate = group_of(hypothesis)
        except KittiCarlaError:
            candidate = group
        given, repaired = _agreements([group, candidate], placement, images)
        return candidate, given, repaired

    group, lines = _consistent(group_of, LensHypothesis(rectified=options.rectified))
    if group.undistorts and not (options.rectified or options.unrectified):
        candidate, given, repaired = tried(replace(group.hypothesis, rectified=True))
        rectified, line = _is_rectified(given, repaired, group.black_share, others_rectified)
        group, lines = candidate if rectified else group, [*lines, line]
    if group.positive_tx:
        candidate, given, repaired = tried(replace(group.hypothesis, baseline="negated"))
        if _surely_better(repaired, given) and not candidate.contradiction:
            group = candidate
            lines.append(f"  left and right do not match as stated: {_BASELINES['negated']}")
    return replace(group, notes=[*group.notes, *lines])


def _surely_better(score: float, other: float) -> bool:
    return explains(other, score) or _gains(score, other, 2.0)


def _gains(score: float, other: float, share: float) -> bool:
    """Whether `score` leads by that share of what still lacks to a correlation of 1: clean images
    need little.
    """
    return score > 0.5 and score - other > max(_NOISE, share * (1 - score))


def _is_rectified(
    given: float, repaired: float, black_share: float, others_rectified: bool
) -> tuple[bool, str]:
    """The verdict on the two scores, with a note. Raises where they leave a serious doubt."""
    figures = f"{repaired:.2f} as they are, and by {given:.2f} when rectified"
    if _surely_better(repaired, given):
        return True, (
            "  the images are rectified already, whatever CameraInfo says: at the LiDAR's points "
            f"they correlate by {figures} (see --unrectified)"
        )
    if explains(repaired, given) or _gains(given, repaired, 0.5):
        return False, f"  the images confirm that they are raw: they correlate by {figures}"
    if others_rectified:
        return True, "  the images are taken as rectified already, as the other cameras' are"
    if black_share > _MOST_BLACK or _gains(repaired, given, 0.1):
        raise KittiCarlaError(
            f"the images may be rectified already: they correlate by {figures}, which would leave "
            f"{black_share:.0%} of one black. If straight edges in them are straight, pass "
            "--rectified; if not, pass --unrectified."
        )
    return False, "  the images do not tell whether they are rectified already"


def _consistent(
    group_of: Callable[[LensHypothesis], CameraGroup], stated: LensHypothesis
) -> tuple[CameraGroup, list[str]]:
    """Calibrates with the first hypothesis on the baseline that TF and the topics' names allow."""
    try:
        group = group_of(stated)
        if not group.contradiction:
            return group, []
        error = KittiCarlaError(
            f"{group.contradiction}. Give the cameras' calibration with --rig, or use one camera "
            "with --right-topic none."
        )
        cause = group.contradiction
    except KittiCarlaError as caught:
        error, cause = caught, "as stated, the cameras are no pair"
    for baseline, repair in _BASELINES.items():
        try:
            group = group_of(replace(stated, baseline=baseline))
        except KittiCarlaError:
            continue
        if not group.contradiction and len(group.calibration.cameras) == 2:
            return group, [f"  {cause}: {repair} (see --rig)"]
    raise error


def _agreements(groups: list[CameraGroup], placement: Placement, images: BagImages) -> list[float]:
    """For each group, how alike the LiDAR's points look in two images. Zero if that is unknown."""
    topics = {group.streams[side][0] for group in groups for side in group.calibration.cameras}
    scores = []
    streams = {topic: images.open(topic) for topic in topics}
    for scan in placement.probes:
        pictures = {topic: _pictures(stream, scan) for topic, stream in streams.items()}
        try:
            scores.append([_agreement(group, placement, scan, pictures) for group in groups])
        except KittiCarlaError:
            continue  # that frame will be listed as a gap
    told = [row for row in scores if any(row)]
    return [float(score) for score in np.median(told or [[0.0] * len(groups)], axis=0)]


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


def _agreement(group: CameraGroup, placement: Placement, scan: Scan, pictures: _Pictures) -> float:
    """Between left and right, or with one camera between two of its images."""
    calibration, clouds = group.calibration, placement.lidar.hypothesis
    stereo = len(calibration.cameras) == 2
    wanted = (("left", 0), ("right", 0) if stereo else ("left", 1))
    views = []
    for (side, index), P in zip(wanted, (calibration.P_left, calibration.P_right), strict=True):
        topic, rectifier = group.streams[side]
        if index >= len(pictures[topic]) or not (stereo or clouds):
            return 0.0
        stamp_ns, grey = pictures[topic][index]
        points = clouds.points_at(scan, stamp_ns) if clouds else scan.sweep.points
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
