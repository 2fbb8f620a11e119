"""Every point of an odometry sequence in one PLY file, a scan at a time."""

from collections import deque
from pathlib import Path

import cv2
import numpy as np
from tqdm import tqdm

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array, transform_points
from kitti_carla_ros.datasets.files import PARTIAL
from kitti_carla_ros.datasets.kitti.calib import KittiCalibration, read_calibration
from kitti_carla_ros.datasets.kitti.folders import frames_in, poses_file
from kitti_carla_ros.datasets.kitti.images import in_view, read_image, sparse_depth
from kitti_carla_ros.datasets.kitti.ply import ply_header
from kitti_carla_ros.datasets.kitti.scans import POINT_BYTES, read_scan
from kitti_carla_ros.datasets.kitti.semantic import CLASS_COLOURS_RGB
from kitti_carla_ros.datasets.kitti.text import read_poses

COLOURINGS = ("class", "camera", "reflectance")
# A camera sees a fifth of a sweep; the rest takes its colour from the last views before it.
VIEWS_KEPT = 12
VIEW_SPACING_M = 3.0

_VERTEX = [(name, "<f4") for name in ("x", "y", "z", "intensity")]
_VERTEX += [(name, "u1") for name in ("red", "green", "blue")]
_LABELS = [("semantic", "<u2"), ("instance", "<u2")]


def find_sequence(folder: Path) -> Path:
    places = (".", "sequences/*", "odometry/sequences/*")
    found = [p.parent for place in places for p in sorted(folder.glob(f"{place}/velodyne"))]
    if len(found) > 1:
        raise KittiCarlaError(f"{folder} holds {len(found)} sequences; name one, as {found[0]}.")
    if not found:
        raise KittiCarlaError(
            f"{folder} holds no odometry sequence, which a map is made from; for a bag, first run "
            "`kitti-carla convert BAG --out DIR --layouts odometry`."
        )
    return found[0].resolve()


class _View:
    """One left image, with the depths that tell what is hidden in it."""

    def __init__(
        self, path: Path, calibration: KittiCalibration, T_map_lidar: Array, points_map: Array
    ) -> None:
        self.position_map = T_map_lidar[:3, 3]
        self._rgb = read_image(path)[..., ::-1]
        self._size_wh = self._rgb.shape[1], self._rgb.shape[0]
        self._P = calibration.P_left @ calibration.T_cam0_lidar @ np.linalg.inv(T_map_lidar)
        # Half a degree closes the gaps between the rings of a 64-beam LiDAR.
        side = 2 * round(calibration.P_left[0, 0] * np.radians(0.25)) + 1
        depth = sparse_depth(points_map, self._P, self._size_wh)
        self._nearest_m = cv2.erode(depth, np.ones((side, side), np.uint8))
        # Where the LiDAR saw nothing, the image may show the car's own bonnet.
        self._nearest_m[self._nearest_m > 1e9] = -np.inf

    def paint(self, points_map: Array, rgb: Array, unpainted: Array) -> Array:
        """Returns the indices that are still unpainted."""
        index, u, v, depth = in_view(points_map[unpainted], self._P, self._size_wh)
        # The slack is for the road, whose depth changes quickly from one row to the next.
        seen = depth / 1.15 - 0.3 < self._nearest_m[v, u]
        rgb[unpainted[index[seen]]] = self._rgb[v[seen], u[seen]]
        return np.delete(unpainted, index[seen])


class WorldMap:
    """A sequence's scans as one cloud, in the LiDAR frame of the first scan."""

    def __init__(self, sequence: Path, colouring: str | None, every: int) -> None:
        self._sequence = sequence
        self._calibration = read_calibration(sequence / "calib.txt")
        scans = frames_in(sequence / "velodyne/*.bin")
        self._images = frames_in(sequence / "image_2/*.png")
        self._labels = frames_in(sequence / "labels/*.label")
        path = poses_file(sequence)
        if path is None:
            raise KittiCarlaError(f"{sequence} has no poses, so its scans cannot be placed.")
        poses = read_poses(path)
        if list(scans) != list(range(len(poses))) or not scans:
            raise KittiCarlaError(
                f"{path} has {len(poses)} poses for {len(scans)} scans, which must be numbered "
                "from 0; run `kitti-carla check`."
            )
        if (flat := np.abs(np.linalg.det(poses)) < 1e-6).any():
            raise KittiCarlaError(
                f"{path}: pose {flat.argmax() + 1} holds no rotation; restore it."
            )
        poses = self._calibration.T_lidar_cam0 @ poses @ self._calibration.T_cam0_lidar
        self._scans = dict(list(scans.items())[::every])
        self._T_map_lidar = np.linalg.inv(poses[0]) @ poses
        self._labelled = bool(self._labels)
        possible = [self._labelled, bool(self._images), True]
        offered = [name for name, can in zip(COLOURINGS, possible, strict=True) if can]
        self.colouring = colouring or offered[0]
        if self.colouring not in offered:
            raise KittiCarlaError(
                f"{sequence} lacks the files to colour by {colouring}; use {' or '.join(offered)}."
            )
        self._vertex = np.dtype(_VERTEX + (_LABELS if self._labelled else []))
        self._views: deque[_View] = deque(maxlen=VIEWS_KEPT)
        self.points = sum(scan.stat().st_size // POINT_BYTES for scan in self._scans.values())
        self.unseen = 0  # points that no camera gave a colour

    def write(self, path: Path) -> None:
        if path.exists():
            raise KittiCarlaError(f"{path} exists, and nothing is overwritten; name a new file.")
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(path.name + PARTIAL)
        try:
            with partial.open("wb") as file:
                file.write(ply_header(self._vertex, self.points))
                for frame in tqdm(self._scans, unit=" scans", disable=None):
                    file.write(self._vertices(frame).tobytes())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)

    def _file(self, files: dict[int, Path], frame: int, what: str) -> Path:
        if frame not in files:
            raise KittiCarlaError(
                f"{self._sequence} has no {what} for frame {frame}; run `kitti-carla check`."
            )
        return files[frame]

    def _vertices(self, frame: int) -> Array:
        scan, T_map_lidar = read_scan(self._scans[frame]), self._T_map_lidar[frame]
        points_map = transform_points(T_map_lidar, scan[:, :3])
        vertices = np.empty(len(scan), self._vertex)
        vertices["x"], vertices["y"], vertices["z"] = points_map.T
        vertices["intensity"] = scan[:, 3]
        if self._labelled:
            path = self._file(self._labels, frame, "labels")
            if path.stat().st_size != 4 * len(scan):
                raise KittiCarlaError(f"{path} does not fit its scan; run `kitti-carla check`.")
            vertices["semantic"], vertices["instance"] = np.fromfile(path, "<u2").reshape(-1, 2).T
        if self.colouring == "class":
            rgb = CLASS_COLOURS_RGB[vertices["semantic"]]
        else:
            full = 1 if scan[:, 3].max(initial=0) <= 1 else 255
            rgb = np.repeat((scan[:, 3:].clip(0, full) * (255 / full)).astype(np.uint8), 3, axis=1)
        if self.colouring == "camera":
            image = self._file(self._images, frame, "image")
            self._paint(_View(image, self._calibration, T_map_lidar, points_map), points_map, rgb)
        vertices["red"], vertices["green"], vertices["blue"] = rgb.T
        return vertices

    def _paint(self, now: _View, points_map: Array, rgb: Array) -> None:
        unpainted: Array = np.arange(len(points_map))
        for view in (now, *reversed(self._views)):
            unpainted = view.paint(points_map, rgb, unpainted)
        self.unseen += len(unpainted)
        views = self._views
        if not views or np.linalg.norm(now.position_map - views[-1].position_map) > VIEW_SPACING_M:
            views.append(now)
