"""Tests a camera's calibration against its images, and corrects the common mistakes or stops."""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from kitti_carla_ros.check.texture import explains
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.foreign.cameras.diagnosis import Finding
from kitti_carla_ros.foreign.cameras.finder import CameraFinder, LensHypothesis
from kitti_carla_ros.foreign.cameras.probes import Probes
from kitti_carla_ros.foreign.cameras.stereo import CameraGroup, choose_cameras
from kitti_carla_ros.foreign.cameras.stream import BagImages
from kitti_carla_ros.foreign.options import ImportOptions
from kitti_carla_ros.foreign.poses.placement import Placement
from kitti_carla_ros.foreign.topics import listed

_MOST_BLACK = 0.2  # of a rectified image
_NOISE = 0.005  # of a correlation
_HOPELESS_MISFIT = 0.5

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
        given, repaired = probes.correlations([group, candidate])
        return candidate, given, repaired

    probes, doubt = Probes(placement, images), None
    group, lines = consistent_group(group_of, LensHypothesis(rectified=options.rectified))
    if group.undistorts and not (options.rectified or options.unrectified):
        candidate, given, repaired = tried(replace(group.hypothesis, rectified=True))
        try:
            rectified, line = _is_rectified(given, repaired, group.black_share, others_rectified)
            group, lines = candidate if rectified else group, [*lines, line]
        except KittiCarlaError as error:
            doubt = error  # unless the flow finds a better reason
    if group.positive_tx:
        candidate, given, repaired = tried(replace(group.hypothesis, baseline="negated"))
        if _surely_better(repaired, given) and not candidate.contradiction:
            group = candidate
            lines.append(f"  left and right do not match as stated: {_BASELINES['negated']}")
    before = group.hypothesis
    if group.streams and not options.trust_calibration:
        group, line = _tested_by_flow(group, group_of, probes, options)
        lines.append(line)
    if doubt and group.hypothesis == before:
        raise doubt
    return replace(group, notes=[*group.notes, *lines])


def _tested_by_flow(
    group: CameraGroup,
    group_of: Callable[[LensHypothesis], CameraGroup],
    probes: Probes,
    options: ImportOptions,
) -> tuple[CameraGroup, str]:
    """The calibration that predicts the optical flow, with a note. Raises if it is none of ours."""
    finding = _worst(probes.findings(group))
    if finding.confirmed:
        return group, f"  the calibration predicts {_within(finding.misfit)}"
    for hypothesis, repair in _alternatives(group, options):
        with contextlib.suppress(KittiCarlaError):
            candidate = group_of(hypothesis)
            other = _worst(probes.findings(candidate, min(finding.misfit / 2, 1)))
            if other.confirmed and other.misfit < finding.misfit / 2:
                return candidate, f"  {repair}: that predicts {_within(other.misfit)}"
    if finding.cause:
        cause = _cause_in_words(finding, group)
        if finding.cause == "lens" and (options.rectified or options.unrectified):
            return group, f"  warning: {cause}"
        raise KittiCarlaError(f"{cause}, or keep it as it is with --trust-calibration.")
    if _HOPELESS_MISFIT < finding.misfit < math.inf:
        return group, (
            "  warning: the calibration and the poses miss the images' optical flow by "
            f"{finding.misfit:.0%}, and no single error explains that (see --rig)"
        )
    return group, "  the images neither confirm nor refute the focal length, lens model and mount"


def _worst(findings: Iterable[Finding]) -> Finding:
    """The first that has a cause, or else the largest misfit that could be measured."""
    measured = []
    for finding in findings:
        if finding.cause:
            return finding
        measured += [finding] if math.isfinite(finding.misfit) else []
    return max(measured, key=lambda finding: finding.misfit, default=Finding(math.inf))


def _alternatives(
    group: CameraGroup, options: ImportOptions
) -> Iterator[tuple[LensHypothesis, str]]:
    """Other meanings that the same numbers could have, each with its description."""
    stated = group.hypothesis
    yield (
        replace(stated, body_frame=True),
        "its frame is taken for a body frame, with x forward, and not an optical one",
    )
    if not options.rectified and (group.undistorts or stated.rectified):
        yield (
            replace(stated, other_model=True, rectified=False),
            "its distortion is taken for the other model, of fisheye and plumb_bob, than stated",
        )
    if group.undistorts and not options.unrectified:
        yield replace(stated, rectified=True), "the images are taken as rectified already"


def _within(misfit: float) -> str:
    return f"the images' optical flow to {misfit:.1%}"


def _amounts(decimals: int, *axes: tuple[float, str, str]) -> str:
    """Each axis's value with the word for its sign, as in `20 left, 3 up`."""
    words = [(abs(value), plus if value > 0 else minus) for value, plus, minus in axes]
    return ", ".join(f"{size:.{decimals}f} {word}" for size, word in words if round(size, decimals))


def _cause_in_words(finding: Finding, group: CameraGroup) -> str:
    deviation, focal_px = finding.deviation, group.calibration.P_left[0, 0]
    right, down, ahead = np.asarray(deviation.position_m)
    pitch, yaw, roll = np.asarray(deviation.rotvec_deg)
    turns = (yaw, "right", "left"), (pitch, "up", "down"), (roll, "clockwise", "anticlockwise")
    shifts = (ahead, "ahead", "back"), (right, "right", "left"), (down, "down", "up")
    cause = {
        "focal": f"its focal length is about {focal_px * deviation.zoom:.0f} pixels, and not "
        f"{focal_px:.0f}",
        "time": f"its stamps are about {abs(deviation.late_s):.2f} s "
        f"{'late' if deviation.late_s > 0 else 'early'}",
        "lens": "its lens model or distortion is wrong: rectified as stated, its images still "
        f"have {'pincushion' if deviation.bend > 0 else 'barrel or fisheye'} distortion",
        "rotation": f"it is turned about {math.hypot(pitch, yaw, roll):.0f} degrees from its mount "
        f"({_amounts(0, *turns)})",
        "position": f"it is about {math.hypot(right, down, ahead):.1f} m from its mount "
        f"({_amounts(1, *shifts)})",
        "baseline": f"its baseline is about {deviation.travel:.2f} times the stated one",
    }[finding.cause]
    offsets = " ".join(f"--time-offset {t}={-deviation.late_s:.2f}" for t in group.topics)
    cure = f"Pass {offsets}" if finding.cause == "time" else "Give the right calibration with --rig"
    stated = f"{finding.misfit:.1%} off" if math.isfinite(finding.misfit) else "not explained"
    return (
        f"the images contradict the calibration of {listed(group.pictures)}: {cause}. At the "
        f"LiDAR's points, their optical flow is {stated} as stated, and "
        f"{finding.corrected_misfit:.1%} off with that corrected. {cure}"
    )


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


def consistent_group(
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
