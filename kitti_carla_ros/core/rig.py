"""The sensors of a vehicle by name, and the choice of them that the KITTI layouts show."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from kitti_carla_ros.core import topics
from kitti_carla_ros.core.geometry import T_BODY_OPTICAL, Array, invert, pose_matrix
from kitti_carla_ros.core.inertial import Imu
from kitti_carla_ros.core.rectification import Rectifier, View, aligned, baseline_of, undistorted
from kitti_carla_ros.core.sample import SIDES, Calibration, stream_name

CAMERA_0 = "camera_0"  # KITTI's rectified left camera, whose poses the odometry layout holds
# The paper's camera, which stands in where a rig has none.
_NOMINAL_SIZE_WH, _NOMINAL_FOV_DEG = (1392, 1024), 72.0


@dataclass(frozen=True)
class KittiChoice:
    """The LiDAR and the cameras that the KITTI layouts show, and how they are rectified."""

    lidar: str  # empty in a rig without one
    cameras: Mapping[str, str]  # the names of the "left" and the "right" one, where they exist
    calibration: Calibration
    # By camera; and by image stream where that has a lens of its own, as a foreign depth image may.
    rectifiers: Mapping[str, Rectifier]
    unresolved: str = ""  # the error for a KITTI layout, if the user has yet to choose

    def rectifier(self, side: str, kind: str = "") -> Rectifier:
        camera = self.cameras[side]
        return self.rectifiers.get(stream_name(camera, kind), self.rectifiers[camera])


@dataclass(frozen=True)
class Rig:
    """Sensors by name, with their mounts."""

    lidars: Mapping[str, Array]  # `T_base_lidar`
    cameras: Mapping[str, View]  # as their images come, and placed relative to the first LiDAR
    kitti: KittiChoice
    imus: Mapping[str, Imu] = field(default_factory=dict)
    T_base_gnss: Array | None = None  # None without a receiver
    channels: Mapping[str, int] = field(default_factory=dict)  # of each LiDAR that has rings
    frame_ids: Mapping[str, str] = field(default_factory=dict)  # TF frames that the user named
    radars: Mapping[str, Array] = field(default_factory=dict)  # `T_base_radar`
    wheels: Mapping[str, Array] = field(default_factory=dict)  # `T_base_wheels`
    gnss_name: str = topics.GNSS  # which is also its topic
    frames_hz: float = 0.0  # 0 where it is unknown
    # Of the cameras and radars that do not fire once a frame.
    rates_hz: Mapping[str, float] = field(default_factory=dict)
    readouts_s: Mapping[str, float] = field(default_factory=dict)  # of rolling shutters

    @property
    def T_base_first_lidar(self) -> Array:
        """What cameras are placed relative to. Without a LiDAR, base_link stands in for one."""
        return next(iter(self.lidars.values()), np.eye(4))

    def T_base_optical(self, camera: View) -> Array:
        return np.asarray(self.T_base_first_lidar @ invert(camera.T_view_lidar))

    def frame_id(self, kind: str, name: str) -> str:
        """The TF frame of a lidar, camera or imu. A camera's is its body frame, with x forward."""
        return self.frame_ids.get(name) or topics.default_frame(kind, name)

    def optical_frame(self, camera: str) -> str:
        return topics.optical_frame(self.frame_id("camera", camera))

    @property
    def gnss_frame(self) -> str:
        """The receiver's TF frame. With no offset it is base_link, or imu_link if that is there."""
        if named := self.frame_ids.get(self.gnss_name):
            return named
        if self.T_base_gnss is not None and self.T_base_gnss[:3, 3].any():
            return self.gnss_name
        centred = [name for name, imu in self.imus.items() if not imu.T_base_imu[:3, 3].any()]
        return (
            "imu_link" if "imu_link" in (self.frame_id("imu", n) for n in centred) else "base_link"
        )

    def static_links(self) -> list[tuple[str, str, Array]]:
        """Each mount's parent, child and `T_parent_child`, for /tf_static."""
        mounts = {self.frame_id("lidar", name): T for name, T in self.lidars.items()}
        mounts |= {self.frame_id("imu", name): imu.T_base_imu for name, imu in self.imus.items()}
        if self.gnss_frame != "base_link" and self.T_base_gnss is not None:
            mounts.setdefault(self.gnss_frame, self.T_base_gnss)
        mounts |= {self.frame_ids[name]: T for name, T in {**self.radars, **self.wheels}.items()}
        links = [("base_link", frame, T_base_frame) for frame, T_base_frame in mounts.items()]
        for name, view in self.cameras.items():
            body = self.frame_id("camera", name)
            links.append(("base_link", body, self.T_base_optical(view) @ invert(T_BODY_OPTICAL)))
            links.append((body, self.optical_frame(name), T_BODY_OPTICAL))
        return links

    def frames(self) -> dict[str, Array]:
        """`T_base_frame` of every TF frame, and of `CAMERA_0`. The first LiDAR's comes first."""
        frames: dict[str, Array] = {}
        for parent, child, T_parent_child in self.static_links():
            frames[child] = frames.get(parent, np.eye(4)) @ T_parent_child
        kitti = self.kitti.calibration
        frames.setdefault(CAMERA_0, kitti.T_base_lidar @ invert(kitti.T_cam0_lidar))
        return frames | {"base_link": np.eye(4)}

    def camera_matrices(self, camera: str) -> tuple[Array, Array, Array]:
        """CameraInfo's K, R and P. They rectify as the layouts do, so image_proc agrees."""
        view, kitti = self.cameras[camera], self.kitti
        for name, P in zip(kitti.cameras.values(), kitti.calibration.projections, strict=False):
            if name == camera:
                return view.K, kitti.rectifiers[name].R.round(14), P
        return view.K, np.eye(3), np.c_[undistorted(view).K, np.zeros(3)]

    @classmethod
    def of_sensors(
        cls,
        lidars: Mapping[str, Array],
        cameras: Mapping[str, View],
        pair: Sequence[str],
        imus: Mapping[str, Imu],
    ) -> "Rig":
        """A rig in which KITTI shows the first LiDAR, and the up to two cameras of `pair`."""
        targets = [undistorted(cameras[name]) for name in pair]
        targets = list(aligned(*targets)) if len(pair) == 2 else targets
        lidar = next(iter(lidars), "")
        kitti = KittiChoice(
            lidar,
            dict(zip(SIDES, pair, strict=False)),
            kitti_calibration(lidars.get(lidar, np.eye(4)), targets),
            {name: Rectifier(cameras[name], to) for name, to in zip(pair, targets, strict=True)},
        )
        return cls(lidars, cameras, kitti, imus)

    @classmethod
    def of_calibration(cls, calibration: Calibration) -> "Rig":
        """The rig of nothing but KITTI's sensors, whose images are rectified already."""
        cameras = {}
        for side, P in zip(calibration.cameras, calibration.projections, strict=False):
            T_view_cam0 = pose_matrix(np.linalg.solve(P[:, :3], P[:, 3]))
            T_view_lidar = T_view_cam0 @ calibration.T_cam0_lidar
            cameras[side] = View(T_view_lidar, P[:, :3], calibration.image_size_wh)
        rectifiers = {side: Rectifier(view, view) for side, view in cameras.items()}
        kitti = KittiChoice("velodyne", {side: side for side in cameras}, calibration, rectifiers)
        return cls({kitti.lidar: calibration.T_base_lidar}, cameras, kitti)

    def without_cameras(self, names: Sequence[str]) -> "Rig":
        """Drops cameras. KITTI's matrices stay, since its readers need them without images too."""
        cameras = {name: view for name, view in self.cameras.items() if name not in names}
        shown = {side: name for side, name in self.kitti.cameras.items() if name in cameras}
        calibration = replace(self.kitti.calibration, cameras=tuple(shown))
        kitti = replace(self.kitti, cameras=shown, calibration=calibration)
        return replace(self, cameras=cameras, kitti=kitti)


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
