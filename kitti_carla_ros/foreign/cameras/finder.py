"""Pairs a bag's image topics with their calibration, and finds their mounts."""

import contextlib
import copy
import functools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from kitti_carla_ros.bags.reading import Bag
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import T_BODY_OPTICAL, Array, invert
from kitti_carla_ros.core.rectification import FISHEYE_MODELS, View, turned
from kitti_carla_ros.foreign.cameras.images import IMAGE_TYPES, RAW_IMAGE, holds_depth, read_image
from kitti_carla_ros.foreign.cameras.lenses import Lens
from kitti_carla_ros.foreign.messages import OverLimit, frame_name
from kitti_carla_ros.foreign.options import ImportOptions
from kitti_carla_ros.foreign.poses.links import FrameTree
from kitti_carla_ros.foreign.survey import BagSurvey
from kitti_carla_ros.foreign.topics import topics_of

_TRANSPORT = re.compile(r"/compressed(Depth)?$")
_RECTIFIED = re.compile(r"(^|[/_])rect(ified)?($|[/_])")
_PROBED_IMAGES = 5
_MOST_OFF_CENTRE = 1.3


def _offset_of(lens: Lens) -> Array:
    return np.asarray(np.linalg.solve(lens.P[:, :3], lens.P[:, 3]))


@dataclass(frozen=True)
class BagCamera:
    topic: str
    origin: str  # the CameraInfo's topic, or the image's own where a rig file describes it
    lens: Lens  # with the frame and size settled
    rectified: bool
    depth: bool
    others: tuple[Lens, ...] = ()  # every CameraInfo of the bag
    body_frame: bool = False

    @property
    def offset(self) -> Array:
        """P's last column, in metres: from the frame that P takes points in to this camera's."""
        return _offset_of(self.lens)

    def pinhole(self, T_rectified_lidar: Array) -> View:
        return View(T_rectified_lidar, self.lens.P[:, :3], self.lens.size_wh)

    def published(self, T_rectified_lidar: Array) -> View:
        if self.rectified:
            return self.pinhole(T_rectified_lidar)
        lens = self.lens
        return View(turned(lens.R.T, T_rectified_lidar), lens.K, lens.size_wh, lens.model, lens.D)


@dataclass(frozen=True)
class LensHypothesis:
    """An assumption about what is wrong with a bag's CameraInfo."""

    rectified: bool = False  # images and frames are, although it holds the raw K, D and R
    baseline: str = "stated"  # P's last column; "negated" if positive, or "dropped"
    other_model: bool = False  # a fisheye's coefficients are called plumb_bob, or the reverse
    body_frame: bool = False  # the camera's TF frame has x forward, where it should have z

    def corrections(self, rectified_flag: bool) -> list[str]:
        """What goes into the folder's identity. Stored folders depend on this very text."""
        text = f"LensReading(rectified={self.rectified}, baseline={self.baseline!r})"
        text += " other model" * self.other_model + " body frame" * self.body_frame
        return [text] * (self != LensHypothesis(rectified_flag))

    def of(self, lens: Lens) -> Lens:
        P = lens.P.copy()
        if self.baseline == "dropped":
            P[:, 3] = 0
        elif self.baseline == "negated":
            P[0, 3] = -abs(P[0, 3])
        model = lens.model
        if self.other_model and lens.D.any():
            model = "plumb_bob" if model.lower() in FISHEYE_MODELS else "equidistant"
        return replace(lens, model=model, P=P, R=np.eye(3) if self.rectified else lens.R)


class CameraFinder:
    def __init__(
        self, bag: Bag, survey: BagSurvey, given: Mapping[str, Lens], options: ImportOptions
    ) -> None:
        """`given` has the lenses of --rig, by image topic."""
        self._bag, self._survey, self._hypothesis = bag, survey, LensHypothesis()
        self._probe = functools.cache(self._first_image)
        # Of one camera's topics, colour is preferred, then uncompressed, then rectified.
        self.topics = sorted(
            topics_of(bag, IMAGE_TYPES),
            key=lambda topic: (
                "mono" in topic or topic.endswith("image_rect"),
                bag.topics[topic].msgtype != RAW_IMAGE,
                not _RECTIFIED.search(topic),
            ),
        )
        self.given, self._options = given, options

    def only(self, topics: Sequence[str]) -> "CameraFinder":
        finder = copy.copy(self)
        finder.topics = list(topics)
        return finder

    def assuming(self, hypothesis: LensHypothesis) -> "CameraFinder":
        finder = copy.copy(self)
        finder._hypothesis = hypothesis
        return finder

    @property
    def frames(self) -> set[str]:
        """The frames of the images, and of the cameras of --rig."""
        frames = {lens.frame for lens in self.given.values()}
        for topic in self.topics:
            with contextlib.suppress(KittiCarlaError):
                frames.add(self._probe(topic)[0])
        return frames

    def camera(self, topic: str) -> BagCamera | None:
        """The topic's camera, or None where nothing calibrates it.

        Raises where its calibration is unusable.
        """
        if not self._survey.lenses and topic not in self.given:
            return None
        frame, size_wh, depth = self._probe(topic)
        origin = topic if topic in self.given else info_topic(topic, frame, self._survey)
        if origin is None:
            return None
        lens = self.given.get(origin) or self._survey.lenses[origin]
        if origin in self._survey.changing_lenses:
            raise KittiCarlaError(f"{origin!r} changes, and KITTI has one calibration a drive")
        lens = _fitted(lens, size_wh, "the rig file" if origin == topic else repr(origin))
        inside = ((lens.K[:2, 2] >= 0) & (lens.K[:2, 2] < size_wh)).all()
        if origin == topic and not (inside or lens.cropped or self._options.trust_calibration):
            raise KittiCarlaError(
                f"the rig file has its principal point at {lens.K[0, 2]:.0f}, {lens.K[1, 2]:.0f}, "
                f"outside the images of {size_wh} (for cropped ones, pass --trust-calibration)"
            )
        if not np.allclose(lens.R @ lens.R.T, np.eye(3), atol=1e-2) or np.linalg.det(lens.R) < 0:
            raise KittiCarlaError(f"R of {origin!r} is no rotation")
        lens = replace(self._hypothesis.of(lens), frame=lens.frame or frame, size_wh=size_wh)
        others = tuple(map(self._hypothesis.of, self._survey.lenses.values()))
        rectified = self._hypothesis.rectified or rectified_by_name(topic, lens)
        return BagCamera(topic, origin, lens, rectified, depth, others, self._hypothesis.body_frame)

    def _first_image(self, topic: str) -> tuple[str, tuple[int, int], bool]:
        fault = KittiCarlaError("it holds no image")
        for raw in islice(self._bag.messages([topic]), _PROBED_IMAGES):
            try:
                message = self._bag.decode(topic, raw.data)
                depth = holds_depth(topic, message, self._options)
                height, width = read_image(message, depth).shape[:2]
                return frame_name(message.header.frame_id), (width, height), depth
            except OverLimit:
                raise
            except KittiCarlaError as error:
                fault = error
        raise fault


def info_topic(topic: str, frame: str, survey: BagSurvey) -> str | None:
    """The calibrated CameraInfo beside an image topic, or else the only one in its frame."""
    base, lenses = _TRANSPORT.sub("", topic), survey.lenses
    for beside in (f"{base}/camera_info", re.sub("[^/]*$", "camera_info", base, count=1)):
        if beside in lenses:
            return beside
    in_frame = [name for name, lens in lenses.items() if frame and lens.frame == frame]
    return in_frame[0] if len(in_frame) == 1 else None


def rectified_by_name(topic: str, lens: Lens) -> bool:
    """Whether the topic is image_proc's output, to which a CameraInfo's K and D no longer apply."""
    return lens.of_raw_images and bool(_RECTIFIED.search(topic))


def _fitted(lens: Lens, size_wh: tuple[int, int], origin: str) -> Lens:
    """Checks that the lens suits images of this size. Undoes a binning that was applied twice."""

    def centres(lens: Lens) -> Array:
        """The principal point, where 1 is the image's centre."""
        return np.asarray((lens.K[:2, 2] + 0.5) / size_wh * 2)

    if lens.binning != (1, 1) and not lens.cropped:
        factors = np.array([*lens.binning, 1])[:, None]
        applied = replace(lens, K=lens.K * factors, P=lens.P * factors, size_wh=size_wh)
        lens = min(lens, applied, key=lambda lens: np.abs(centres(lens) - 1).max())
    if any(lens.size_wh) and lens.size_wh != size_wh:
        raise KittiCarlaError(f"{origin} is for images of {lens.size_wh}, but they are {size_wh}")
    at, view_deg = centres(lens), np.degrees(2 * np.arctan(size_wh[0] / 2 / lens.K[0, 0]))
    # A cropped image may have its principal point anywhere, but seldom so along both axes.
    if not lens.cropped and (at.min() > _MOST_OFF_CENTRE or at.max() < 1 / _MOST_OFF_CENTRE):
        raise KittiCarlaError(
            f"{origin} has its principal point at {lens.K[0, 2]:.0f}, {lens.K[1, 2]:.0f}, which "
            f"suits images of another size than {size_wh}"
        )
    if not 1 < view_deg < 160:
        raise KittiCarlaError(
            f"{origin} has a focal length of {lens.K[0, 0]:g}, which is not pixels"
        )
    return lens


def mount_of(camera: BagCamera, tree: FrameTree) -> Array:
    """The camera's mount, as `T_rectified_lidar`."""
    frame = camera.lens.frame
    if frame not in tree.T_lidar:
        raise KittiCarlaError(tree.missing_link(frame))
    T_lidar_optical = tree.T_lidar[frame] @ (T_BODY_OPTICAL if camera.body_frame else np.eye(4))
    T_rectified_lidar = turned(camera.lens.R, invert(T_lidar_optical))
    if offset_applies(camera, tree):
        T_rectified_lidar[:3, 3] += camera.offset
    return T_rectified_lidar


def offset_applies(camera: BagCamera, tree: FrameTree) -> bool:
    """Whether P's offset must be added to the pose of the camera's TF frame.

    Some drivers stamp a right camera with the left one's frame, and some with its own. If TF has
    another optical frame where P puts the reference camera, or where the two P put another
    camera, the frame is this camera's own, and the offset would count twice.
    """
    T_camera_lidar = invert(tree.T_lidar[camera.lens.frame])

    def lies_at(frame: str, place: Array) -> bool:
        T = T_camera_lidar @ tree.T_lidar[frame]
        near = np.linalg.norm(T[:3, 3] - place) < np.linalg.norm(place) / 4
        return bool(near and np.trace(T[:3, :3]) > 2.9)

    places = [(frame, camera.offset) for frame in tree.T_lidar]
    places += [
        (lens.frame, camera.offset - _offset_of(lens))
        for lens in camera.others
        if lens.frame in tree.T_lidar
    ]
    return bool(camera.offset.any()) and not any(lies_at(*place) for place in places)
