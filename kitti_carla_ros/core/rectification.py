"""Rectifies cameras as KITTI does: undistorts them, and row-aligns a stereo pair."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array, invert

PINHOLE_MODELS = ("", "plumb_bob", "rational_polynomial", "radtan")
FISHEYE_MODELS = ("equidistant", "fisheye", "kannala_brandt")
_MAX_STEREO_TURN_DEG = 20


@dataclass(frozen=True)
class View:
    """A camera's mount and lens. With no `D`, and no fisheye model, it is a plain pinhole."""

    T_view_lidar: Array
    K: Array
    size_wh: tuple[int, int]
    model: str = ""
    D: Array | None = None

    @property
    def fisheye(self) -> bool:
        return self.model.lower() in FISHEYE_MODELS

    @property
    def distorted(self) -> bool:
        return self.fisheye or (self.D is not None and bool(self.D.any()))


def remap(pixels: Array, maps: Sequence[Array], kind: str) -> Array:
    """Resamples an image. Depths and classes are not interpolated, which would invent values."""
    interpolation = cv2.INTER_NEAREST if kind else cv2.INTER_LINEAR
    return np.asarray(cv2.remap(pixels, maps[0], maps[1], interpolation))


class Rectifier:
    """Resamples a camera's images to a pinhole at the same place, unless they are that already."""

    def __init__(self, source: View, target: View) -> None:
        self.source, self.target = source, target
        self.R = R = (target.T_view_lidar @ invert(source.T_view_lidar))[:3, :3]
        D = np.zeros(0) if source.D is None else source.D
        fisheye = source.fisheye
        known = fisheye or source.model.lower() in PINHOLE_MODELS or not D.any()
        most = 4 if fisheye else 14
        if not known or D[most:].any():
            raise KittiCarlaError(
                f"the distortion model {source.model!r} with {len(D)} values is not supported; "
                "give a plumb_bob, rational_polynomial or equidistant one with --rig."
            )
        self.resamples = bool(
            fisheye
            or D.any()
            or source.size_wh != target.size_wh
            or not np.allclose(target.K @ R, source.K, rtol=0, atol=1e-3)
        )
        if self.resamples:
            maker = cv2.fisheye if fisheye else cv2
            D = np.r_[D, np.zeros(most)][:most]
            # OpenCV ignores skew, so it gives ideal coordinates and K is applied here.
            x, y = maker.initUndistortRectifyMap(
                np.eye(3), D, R, target.K, target.size_wh, cv2.CV_32FC1
            )
            self._maps = [(a * x + b * y + c).astype(np.float32) for a, b, c in source.K[:2]]
            self._depth_row = (R.T @ np.linalg.inv(target.K))[2]

    @property
    def black_share(self) -> float:
        """The share of the rectified image that the camera does not see."""
        width, height = self.source.size_wh
        return float(np.mean(self(np.full((height, width), 255, np.uint8)) == 0))

    def __call__(self, pixels: Array, kind: str = "") -> Array:
        """Rectifies an image. `kind` is one of `IMAGE_KINDS`, or empty for a picture."""
        if pixels.shape[1::-1] != self.source.size_wh:
            raise KittiCarlaError("the image's size differs from that of the first")
        if not self.resamples:
            return pixels
        if kind != "depth":
            return remap(pixels, self._maps, kind)
        depth = remap(pixels, self._maps, kind)  # turning the axis changes each depth
        v, u = np.ogrid[: depth.shape[0], : depth.shape[1]]
        a, b, c = self._depth_row
        return np.asarray(depth / (a * u + b * v + c), dtype=np.float32)


def undistorted(camera: View) -> View:
    """The camera's pinhole: its own K, zoomed in as far as it takes to leave no black rim."""
    pinhole = View(camera.T_view_lidar, camera.K, camera.size_wh)
    if not camera.distorted:
        return pinhole
    last = np.array(camera.size_wh) - 1
    along = np.linspace(0, 1, 33)
    rim = np.vstack([np.c_[along, end + 0 * along] for end in (0, 1)])
    rays = (np.vstack([rim, rim[:, ::-1]]) * last - camera.K[:2, 2]) / camera.K.diagonal()[:2]
    project = cv2.fisheye.projectPoints if camera.fisheye else cv2.projectPoints
    for zoom in np.geomspace(1, 2, 140):
        points = np.c_[rays / zoom, np.ones(len(rays))][None]
        pixels = project(points, np.zeros(3), np.zeros(3), camera.K, camera.D)[0].reshape(-1, 2)
        if (pixels > -1e-6).all() and (pixels < last + 1e-6).all():
            break
    return replace(pinhole, K=camera.K @ np.diag([zoom, zoom, 1]))


def baseline_of(left: View, right: View) -> Array:
    """Where the right camera is, in the left one's frame."""
    return np.asarray((left.T_view_lidar @ invert(right.T_view_lidar))[:3, 3])


def side_by_side(left: View, right: View) -> bool:
    """Whether they are a stereo pair: looking the same way, with `right` on the right."""
    x, y, z = baseline_of(left, right)
    return bool(
        _turn(left, right).magnitude() < np.radians(_MAX_STEREO_TURN_DEG)
        and x > max(1e-3, 3 * np.hypot(y, z))
    )


def aligned(left: View, right: View) -> tuple[View, View]:
    """Row-aligns a pair: pinholes at the same places, with one K, size and orientation."""
    baseline, turn = baseline_of(left, right), _turn(left, right)
    R_new_left = np.eye(3)
    # KITTI's own pair lies 0.4 % off its x axis, which P carries with no resampling.
    if turn.magnitude() > 1e-5 or np.hypot(*baseline[1:]) > 0.01 * baseline[0]:
        x = baseline / np.linalg.norm(baseline)
        y = np.cross(np.array([0, 0, 1]) + turn.apply([0, 0, 1]), x)
        y /= np.linalg.norm(y)
        R_new_left = np.stack([x, y, np.cross(x, y)])
    T_new_lidar = turned(R_new_left, left.T_view_lidar)
    T_right_lidar = T_new_lidar.copy()
    T_right_lidar[:3, 3] -= R_new_left @ baseline
    return replace(left, T_view_lidar=T_new_lidar), replace(left, T_view_lidar=T_right_lidar)


def turned(R_new_view: Array, T_view_lidar: Array) -> Array:
    """`T_new_lidar`. The rotation is orthonormalised first, since calibration files round it."""
    T_new_view = np.eye(4)
    T_new_view[:3, :3] = Rotation.from_matrix(R_new_view).as_matrix()
    return np.asarray(T_new_view @ T_view_lidar)


def _turn(left: View, right: View) -> Rotation:
    return Rotation.from_matrix((left.T_view_lidar @ invert(right.T_view_lidar))[:3, :3])
