"""The sensors of a vehicle, simulated or real, and which of them the KITTI layouts show."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from kitti_carla_ros.core.geometry import T_BODY_OPTICAL, Array, invert, pose_matrix
from kitti_carla_ros.core.inertial import Imu
from kitti_carla_ros.core.rectification import Rectifier, View, aligned, baseline_of, undistorted
from kitti_carla_ros.core.sample import SIDES, Calibration

CAMERA_0 = "camera_0"  # KITTI's rectified left camera, whose poses the odometry layout holds
# The paper's camera, which stands in where a rig has none.
_NOMINAL_SIZE_WH, _NOMINAL_FOV_DEG = (1392, 1024), 72.0


@dataclass(frozen=True)
class Rig:
    """Sensors by name. The cameras' poses are relative to the first LiDAR, which KITTI shows."""

    lidars: Mapping[str, Array]  # `T_base_lidar`
    cameras: Mapping[str, View]  # as their images come, distorted or not
    calibration: Calibration
    # For "left" and "right": the camera, and what turns its images into KITTI's.
    shown: Mapping[str, tuple[str, Rectifier]]
    imus: Mapping[str, Imu] = field(default_factory=dict)
    T_base_gnss: Array | None = None  # None without a receiver
    tf_frames: Mapping[str, Array] = field(default_factory=dict)  # a recording's `T_base_frame`s

    @property
    def main_lidar(self) -> str:
        return next(iter(self.lidars))

    def T_base_optical(self, camera: View) -> Array:
        return np.asarray(self.calibration.T_base_lidar @ invert(camera.T_view_lidar))

    def mounts(self) -> dict[str, Array]:
        """Each sensor's `T_base_frame`, under the name that the layouts give its frame."""
        return {
            **{f"lidar_{name}": T_base_lidar for name, T_base_lidar in self.lidars.items()},
            **{f"camera_{n}_optical": self.T_base_optical(v) for n, v in self.cameras.items()},
            **{f"imu_{name}": imu.T_base_imu for name, imu in self.imus.items()},
            **({} if self.T_base_gnss is None else {"gnss": self.T_base_gnss}),
        }

    def frames(self) -> dict[str, Array]:
        """`T_base_frame` by every name that a frame has. KITTI's LiDAR is the first."""
        kitti = self.calibration
        others = {"base_link": np.eye(4), **self.mounts()}
        others[CAMERA_0] = kitti.T_base_lidar @ invert(kitti.T_cam0_lidar)
        named = self.tf_frames or self.mounts()
        return {**named, **{name: T for name, T in others.items() if name not in named}}

    def camera_matrices(self, camera: str) -> tuple[Array, Array, Array]:
        """CameraInfo's K, R and P. They rectify as the layouts do, so image_proc agrees."""
        view = self.cameras[camera]
        for side, P in zip(self.shown, self.calibration.projections, strict=False):
            name, rectifier = self.shown[side]
            if name == camera:
                return view.K, rectifier.R.round(14), P
        return view.K, np.eye(3), np.c_[undistorted(view).K, np.zeros(3)]

    @classmethod
    def of_sensors(
        cls,
        lidars: Mapping[str, Array],
        cameras: Mapping[str, View],
        pair: Sequence[str],
        imus: Mapping[str, Imu],
    ) -> "Rig":
        """`pair` names KITTI's left camera, then its right one; or one camera, or none."""
        targets = [undistorted(cameras[name]) for name in pair]
        targets = list(aligned(*targets)) if len(pair) == 2 else targets
        shown = {
            side: (name, Rectifier(cameras[name], target))
            for side, name, target in zip(SIDES, pair, targets, strict=False)
        }
        calibration = kitti_calibration(next(iter(lidars.values())), targets)
        return cls(lidars, cameras, calibration, shown, imus)

    @classmethod
    def of_calibration(cls, calibration: Calibration, names: Sequence[str] = SIDES) -> "Rig":
        """The rig of nothing but KITTI's sensors, whose images are rectified already."""
        cameras, shown = {}, {}
        for side, name, P in zip(calibration.cameras, names, calibration.projections, strict=False):
            T_view_cam0 = pose_matrix(np.linalg.solve(P[:, :3], P[:, 3]))
            T_view_lidar = T_view_cam0 @ calibration.T_cam0_lidar
            cameras[name] = view = View(T_view_lidar, P[:, :3], calibration.image_size_wh)
            shown[side] = name, Rectifier(view, view)
        return cls({"velodyne": calibration.T_base_lidar}, cameras, calibration, shown)

    def without_cameras(self, names: Sequence[str]) -> "Rig":
        """KITTI's calibration stays, since its readers need one even where there is no image."""
        cameras = {name: view for name, view in self.cameras.items() if name not in names}
        shown = {side: pair for side, pair in self.shown.items() if pair[0] in cameras}
        calibration = replace(self.calibration, cameras=tuple(shown))
        return replace(self, cameras=cameras, shown=shown, calibration=calibration)


def kitti_calibration(T_base_lidar: Array, rectified: Sequence[View]) -> Calibration:
    """The calibration of up to two row-aligned pinholes. With none, a nominal one at the LiDAR."""
    left = rectified[0] if rectified else _nominal_camera()
    P_left = P_right = np.c_[left.K, np.zeros(3)]
    if len(rectified) == 2:
        P_right = np.c_[left.K, -left.K @ baseline_of(left, rectified[1])]
    sides = SIDES[: len(rectified)]
    return Calibration(T_base_lidar, left.T_view_lidar, P_left, P_right, left.size_wh, sides)


def _nominal_camera() -> View:
    width, height = _NOMINAL_SIZE_WH
    focal = width / (2 * np.tan(np.radians(_NOMINAL_FOV_DEG) / 2))
    K = np.array([[focal, 0, (width - 1) / 2], [0, focal, (height - 1) / 2], [0, 0, 1]])
    return View(invert(T_BODY_OPTICAL), K, _NOMINAL_SIZE_WH)
