"""A sensor that turns at 10 m/s in a box-shaped room, and readers of what is made of it."""

import cv2
import numpy as np
from foreign_bags import Recording, packed, xyz
from scipy.spatial.transform import Rotation

from kitti_carla_ros.convert import convert_bag

EPOCH_NS = 1_700_000_000_123_456_000
SWEEP_NS = 100_000_000
WALLS = np.array([[-20.0, -15, -2], [30, 25, 6]])
SPEED, TURN_RATE = 10.0, 0.8
K = np.array([[60.0, 0, 47.5], [0, 60, 31.5], [0, 0, 1]])
SIZE_WH = (96, 64)
BEAMS_DEG = (-12, -4, 3, 10)


def rigid(position=(0, 0, 0), rpy_deg=(0, 0, 0)):
    T = np.eye(4)
    T[:3, :3], T[:3, 3] = Rotation.from_euler("xyz", rpy_deg, degrees=True).as_matrix(), position
    return T


T_BASE_LIDAR = rigid((0.8, -0.1, 1.5), (1, -2, 30))
T_BASE_LEFT = rigid((1.2, 0.2, 1.3), (-91, 0.5, -88))
T_BASE_REAR = rigid((-2, 0, 0.5), (0, 20, 180))
MANY_BEAMS = np.linspace(-20, 15, 24)
LARGE_WH, LARGE_K = (320, 200), np.array([[200.0, 0, 159.5], [0, 200, 99.5], [0, 0, 1]])
BARREL = np.array([-0.3, 0.08, 0, 0, 0])
T_LEFT_RIGHT = rigid((0.5, 0, 0))


def T_room_base(elapsed_ns):
    yaw = TURN_RATE * np.asarray(elapsed_ns) / 1e9
    T = np.tile(np.eye(4), (*yaw.shape, 1, 1))
    T[..., 0, 0], T[..., 0, 1] = np.cos(yaw), -np.sin(yaw)
    T[..., 1, 0], T[..., 1, 1] = np.sin(yaw), np.cos(yaw)
    T[..., 0, 3], T[..., 1, 3] = SPEED / TURN_RATE * np.array([np.sin(yaw), 1 - np.cos(yaw)])
    return T


def cast(azimuth, elapsed_ns, beams_deg=BEAMS_DEG):
    """The beams at each azimuth, each from the pose of its own instant: points and their times."""
    elevation = np.radians(np.tile(beams_deg, len(azimuth)))
    azimuth, elapsed_ns = (np.repeat(values, len(beams_deg)) for values in (azimuth, elapsed_ns))
    rays = np.c_[np.cos(azimuth), np.sin(azimuth), np.tan(elevation)]
    T = T_room_base(elapsed_ns) @ T_BASE_LIDAR
    along = np.einsum("nij,nj->ni", T[:, :3, :3], rays)
    reach = ((np.where(along > 0, WALLS[1], WALLS[0]) - T[:, :3, 3]) / along).min(axis=1)
    return rays * reach[:, None], elapsed_ns


def sweep(index, columns=200, beams_deg=BEAMS_DEG):
    """Points, and their nanoseconds after the sweep's start."""
    offsets_ns = np.arange(columns) * (SWEEP_NS // columns)
    points, elapsed_ns = cast(
        np.pi - 2 * np.pi * offsets_ns / SWEEP_NS, index * SWEEP_NS + offsets_ns, beams_deg
    )
    return points, elapsed_ns - index * SWEEP_NS


def pose_times(sweeps):
    return range(-30_000_000, sweeps * SWEEP_NS + 40_000_000, 10_000_000)


def mounted(sweeps=3, ros1=False, epoch_ns=EPOCH_NS, odometry=True):
    """All but the clouds."""
    bag = Recording(ros1)
    bag.static("base_link", "lidar", T_BASE_LIDAR)
    for elapsed_ns in pose_times(sweeps) if odometry else ():
        if epoch_ns + elapsed_ns >= 0:
            bag.odometry(epoch_ns + elapsed_ns, T_room_base(elapsed_ns))
    return bag


def add_sweep(bag, index, **options):
    points, offsets_ns = sweep(index)
    columns = xyz(points) | {"t": offsets_ns.astype("u4")}
    bag.cloud(EPOCH_NS + index * SWEEP_NS, packed(columns), **options)


def drive(sweeps=3, **options):
    bag = mounted(sweeps, **options)
    for index in range(sweeps):
        add_sweep(bag, index)
    return bag


def picture(seed=0):
    return np.random.default_rng(seed).integers(0, 256, (*SIZE_WH[::-1], 3), np.uint8)


def add_camera(bag, indices=range(3), delay_ns=50_000_000, side="left", T_base_camera=T_BASE_LEFT):
    frame = f"{side}_optical"
    if T_base_camera is not None:
        bag.static("base_link", frame, T_base_camera)
    bag.info(f"/{side}/camera_info", EPOCH_NS, SIZE_WH, K, frame)
    for index in indices:
        stamp_ns = EPOCH_NS + index * SWEEP_NS + delay_ns
        bag.image(f"/{side}/image_raw", stamp_ns, picture(index), frame=frame)
    return bag


def in_room(index):
    """A dense sweep's points in the room, as measured, and their times."""
    points, offsets_ns = sweep(index, 250, MANY_BEAMS)
    T = T_room_base(index * SWEEP_NS + offsets_ns) @ T_BASE_LIDAR
    return np.einsum("nij,nj->ni", T[:, :3, :3], points) + T[:, :3, 3], points, offsets_ns


def dense_drive(sweeps=4, deskewed=False, noise_m=0.0, to_ns=0):
    bag, random = mounted(sweeps), np.random.default_rng(0)
    for index in range(sweeps):
        room, points, offsets_ns = in_room(index)
        if deskewed:
            T = np.linalg.inv(T_room_base(index * SWEEP_NS + to_ns) @ T_BASE_LIDAR)
            points = room @ T[:3, :3].T + T[:3, 3]
        points = points + random.normal(0, noise_m, points.shape)
        bag.cloud(EPOCH_NS + index * SWEEP_NS, packed(xyz(points) | {"t": offsets_ns.astype("u4")}))
    return bag


def photograph(T_room_camera, D=None):
    """The walls, painted with blotches."""
    pixels = np.stack(np.meshgrid(*map(np.arange, LARGE_WH)), -1).reshape(-1, 1, 2).astype(float)
    xy = cv2.undistortPoints(pixels, LARGE_K, D)[:, 0]
    rays, origin = np.c_[xy, np.ones(len(xy))] @ T_room_camera[:3, :3].T, T_room_camera[:3, 3]
    reach = ((np.where(rays > 0, WALLS[1], WALLS[0]) - origin) / rays).min(axis=1)
    waves = np.random.default_rng(1).normal(0, 3, (3, 12))
    grey = 128 + 30 * np.sin((origin + rays * reach[:, None]) @ waves).sum(axis=1)
    return grey.clip(0, 255).astype(np.uint8).reshape(LARGE_WH[::-1])


def add_photographs(bag, side="left", D=None, stated_D=(), P=None, sweeps=4, T_base_camera=None):
    if T_base_camera is None:
        T_base_camera = T_BASE_LEFT @ (T_LEFT_RIGHT if side == "right" else np.eye(4))
    frame = f"{side}_optical"
    bag.static("base_link", frame, T_base_camera)
    bag.info(f"/{side}/camera_info", EPOCH_NS, LARGE_WH, LARGE_K, frame, stated_D, P=P)
    for elapsed_ns in np.arange(sweeps) * SWEEP_NS + 50_000_000:
        pixels = photograph(T_room_base(elapsed_ns) @ T_base_camera, D)
        bag.image(f"/{side}/image_raw", EPOCH_NS + elapsed_ns, pixels, "mono8", frame)
    return bag


def add_lidar(bag, T_base_lidar, sweeps=4, name="rear", deskewed=False, stated=None, ahead_ns=0):
    """A second LiDAR, which sees the same spots of the walls from its own mount."""
    bag.static("base_link", name, T_base_lidar if stated is None else stated)
    for index in range(sweeps):
        room, _, offsets_ns = in_room(index)
        T = np.linalg.inv(
            T_room_base(index * SWEEP_NS + offsets_ns * (not deskewed)) @ T_base_lidar
        )
        points = np.einsum("nij,nj->ni", T[:, :3, :3], room) + T[:, :3, 3]
        cloud, log_ns = (
            packed(xyz(points) | {"t": offsets_ns.astype("u4")}),
            EPOCH_NS + index * SWEEP_NS,
        )
        bag.cloud(log_ns + ahead_ns, cloud, f"/{name}/points", name, log_ns=log_ns)
    return bag


class Converted:
    """The odometry layout, read with NumPy alone."""

    def __init__(self, bag, folder, **options):
        folder.mkdir(exist_ok=True)
        path = bag.write_mcap(folder / "in.mcap") if isinstance(bag, Recording) else bag
        self.root = folder / "out"
        self.manifest = convert_bag(path, self.root, **options)
        self.plan = "\n".join(self.manifest["plan"])
        self.reasons = [gap["reason"] for gap in self.manifest["gaps"]]
        self.sequence = self.root / "odometry/sequences/00"
        self.scans = [np.fromfile(p, "<f4").reshape(-1, 4) for p in self.files("velodyne")]
        self.times = np.loadtxt(self.sequence / "times.txt", ndmin=1)
        lines = (self.sequence / "calib.txt").read_text().splitlines()
        self.calib = {line[:2]: np.array(line.split()[1:], float).reshape(3, 4) for line in lines}
        self.Tr = np.r_[self.calib["Tr"], [[0, 0, 0, 1]]]

    def files(self, folder):
        return sorted((self.sequence / folder).glob("*"))

    @property
    def T_first_lidar(self):
        rows = np.loadtxt(self.root / "odometry/poses/00.txt", ndmin=2).reshape(-1, 3, 4)
        return [np.linalg.inv(self.Tr) @ np.r_[row, [[0, 0, 0, 1]]] @ self.Tr for row in rows]

    def wall_error_m(self, first_ns, poses=None):
        """How far any point lies from a wall, given the first frame's true instant."""
        T_room_first = T_room_base(first_ns) @ T_BASE_LIDAR
        errors = []
        for scan, T_first_lidar in zip(self.scans, poses or self.T_first_lidar, strict=True):
            T = T_room_first @ T_first_lidar
            points = scan[:, :3] @ T[:3, :3].T + T[:3, 3]
            errors.append(np.abs(points[:, None] - WALLS).min(axis=(1, 2)).max())
        return max(errors)

    def pixels_of(self, points_lidar, P="P2"):
        image = np.c_[points_lidar, np.ones(len(points_lidar))] @ (self.calib[P] @ self.Tr).T
        return image[:, :2] / image[:, 2:]
