"""Simulates any calibrated lens from CARLA's cameras, which are ideal centred pinholes."""

import math

import cv2
import numpy as np

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.core.rectification import View, remap
from kitti_carla_ros.core.sample import MAX_IMAGE_SIDE_PX

_WIDEST_DEG = 80.0  # off the axis. A pinhole that sees further needs ever more pixels
_DETAILED_DEG = 130.0  # Unreal chooses a model's detail by its share of the rendered image
_MOST_RENDERED_PIXELS = 4  # for each of the camera's own
_ROLLING_MARGIN = 0.03  # in focal lengths: 1.7 degrees at the image's middle
_TABLE_STEPS = 20_000
_ROUNDS = 12
_EXACT_PX = 0.01


class Distorter:
    """Chooses the pinhole to render for a camera, and warps its images to the camera's lens."""

    def __init__(self, camera: View, rolling: bool = False) -> None:
        """For a `rolling` shutter a margin is rendered, which the camera turns into."""
        (fx, _, _), (_, fy, _), _ = camera.K
        self.pinhole = _centred(camera, fx, camera.size_wh)
        self.black_share = 0.0  # of the pixels, that no ray within `_WIDEST_DEG` reaches
        self.magnification = 1.0  # of the image's middle; above 1 it is blurred
        self.maps: list[Array] = []  # each pixel's place in the pinhole, unless they are alike
        plain = not camera.distorted and np.allclose(camera.K, self.pinhole.K, rtol=0, atol=1e-6)
        if plain and not rolling:
            return
        x, y, seen = _rays(camera)
        self.black_share = 1 - float(seen.mean())
        reach = np.array([np.abs(axis[seen]).max(initial=0.01) for axis in (x, y)])
        reach += _ROLLING_MARGIN * rolling
        most_pixels = _MOST_RENDERED_PIXELS * math.prod(camera.size_wh)
        focal = min(
            max(fx, fy),
            math.sqrt(most_pixels / (4 * reach.prod())),
            (MAX_IMAGE_SIDE_PX / 2 - 2) / reach.max(),
        )
        self.magnification = max(fx, fy) / focal
        sides = 2 * (np.ceil(focal * reach).astype(int) + 1)
        # A plain lens at rest then needs no resampling, which would blur.
        width, height = (sides + np.array(camera.size_wh) % 2 * plain).tolist()
        self.pinhole = _centred(camera, focal, (width, height))
        self.maps = [
            np.where(seen, focal * axis + centre, -2).astype(np.float32)
            for axis, centre in zip((x, y), self.pinhole.K[:2, 2], strict=True)
        ]

    @property
    def fov_deg(self) -> float:
        """The pinhole's horizontal field of view."""
        return math.degrees(2 * math.atan(self.pinhole.size_wh[0] / 2 / self.pinhole.K[0, 0]))

    def check(self, camera: str) -> list[str]:
        """Warns of black, blurred or coarse pixels, and raises if most are black."""
        why = f"more than {_WIDEST_DEG:g} degrees off its axis, or beyond its distortion's range"
        if self.black_share > 0.5:
            raise KittiCarlaError(
                f"most pixels of the camera {camera} look {why}. Check its fx or fov_deg, and its "
                "distortion."
            )
        warnings = []
        if self.black_share > 0:
            warnings.append(f"{camera}: {self.black_share:.2%} of its pixels look {why}: black.")
        if self.magnification > 1.05:
            warnings.append(
                f"{camera}: its lens is so wide that the image's middle is magnified "
                f"{self.magnification:.1f} times from what is rendered."
            )
        if self.fov_deg > _DETAILED_DEG:
            warnings.append(
                f"{camera}: it is rendered {self.fov_deg:.0f} degrees wide. Over "
                f"{_DETAILED_DEG:g}, a real CARLA server may draw coarse models nearby, and expose "
                "for the rim. Look at its images, or use several narrower cameras."
            )
        return warnings

    def __call__(self, pixels: Array, kind: str = "") -> Array:
        return remap(pixels, self.maps, kind) if self.maps else pixels


def _centred(camera: View, focal: float, size_wh: tuple[int, int]) -> View:
    cx, cy = (size_wh[0] - 1) / 2, (size_wh[1] - 1) / 2
    return View(camera.T_view_lidar, np.array([[focal, 0, cx], [0, focal, cy], [0, 0, 1]]), size_wh)


def _rays(camera: View) -> tuple[Array, Array, Array]:
    """Each pixel's ray as x / z and y / z, and whether it has one.

    OpenCV's own inverse is an iteration that diverges towards the rim of a wide lens.
    """
    (fx, _, cx), (_, fy, cy), _ = camera.K
    u, v = np.meshgrid(*(np.arange(side, dtype=np.float32) for side in camera.size_wh))
    distorted_x, distorted_y = (
        (u - np.float32(cx)) / np.float32(fx),
        (v - np.float32(cy)) / np.float32(fy),
    )
    distorted_radii, shrinks, (p1, p2) = _radial_table(camera)
    shift_x = shift_y = np.zeros_like(u)
    for _ in range(_ROUNDS):
        radial_x, radial_y = distorted_x - shift_x, distorted_y - shift_y
        radius = cv2.magnitude(radial_x, radial_y)
        stretch = np.interp(radius, distorted_radii, 1 / shrinks).astype(np.float32)
        x, y = radial_x * stretch, radial_y * stretch
        squared, last = x * x + y * y, (shift_x, shift_y)
        shift_x = 2 * p1 * x * y + p2 * (squared + 2 * x * x)
        shift_y = 2 * p2 * x * y + p1 * (squared + 2 * y * y)
        exact = cv2.magnitude(shift_x - last[0], shift_y - last[1]) * max(fx, fy) < _EXACT_PX
        if exact.all():
            break
    return x, y, exact & (radius <= distorted_radii[-1])


def _radial_table(camera: View) -> tuple[Array, Array, tuple[float, float]]:
    """Rising distorted radii, each one's ratio to the undistorted radius, and the tangential terms.

    The table ends where a polynomial turns back, since no lens does.
    """
    D = np.r_[[] if camera.D is None else camera.D, np.zeros(5)].tolist()
    angles = np.linspace(1e-6, math.radians(_WIDEST_DEG), _TABLE_STEPS)
    radii = np.tan(angles)
    if camera.fisheye:
        distorted, tangential = angles * np.polyval([*D[3::-1], 1], angles**2), (0.0, 0.0)
    else:
        distorted, tangential = radii * np.polyval([D[4], D[1], D[0], 1], radii**2), (D[2], D[3])
    rising = np.logical_and.accumulate(np.diff(distorted, prepend=0) > 0)
    return distorted[rising], (distorted / radii)[rising], tangential
