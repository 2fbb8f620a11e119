"""Every point of a sequence in one PLY file, a scan at a time."""

from collections import deque
from pathlib import Path

import cv2
import numpy as np

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array, transform_points
from kitti_carla_ros.datasets.files import whole_file
from kitti_carla_ros.datasets.kitti.calib import KittiCalibration
from kitti_carla_ros.datasets.kitti.images import in_view, sparse_depth
from kitti_carla_ros.datasets.kitti.ply import ply_header
from kitti_carla_ros.datasets.kitti.semantic import CLASS_COLOURS_RGB
from kitti_carla_ros.datasets.readers.dataset import open_layouts
from kitti_carla_ros.datasets.readers.kitti import KittiReader
from kitti_carla_ros.system.progress import progress

COLOURINGS = ("class", "camera", "reflectance")
# A camera sees a fifth of a sweep; the rest takes its colour from the last views before it.
VIEWS_KEPT = 12
VIEW_SPACING_M = 3.0

_VERTEX = [(name, "<f4") for name in ("x", "y", "z", "intensity")]
_VERTEX += [(name, "u1") for name in ("red", "green", "blue")]
_LABELS = [("semantic", "<u2"), ("instance", "<u2")]


class _View:
    """One left image, with the depths that tell what is hidden in it."""

    def __init__(
        self, rgb: Array, calibration: KittiCalibration, T_map_lidar: Array, points_map: Array
    ) -> None:
        self.position_map = T_map_lidar[:3, 3]
        self._rgb = rgb
        self._size_wh = self._rgb.shape[1], self._rgb.shape[0]
        self._P = calibration.P_left @ calibration.T_cam0_lidar @ np.linalg.inv(T_map_lidar)
        # Half a degree closes the gaps between the rings of a 64-beam LiDAR.
        side = 2 * round(calibration.P_left[0, 0] * np.radians(0.25)) + 1
        depth = sparse_depth(points_map, self._P, self._size_wh)
        self._nearest_m = cv2.erode(depth, np.ones((side, side), np.uint8))
        # Where the LiDAR saw nothing, the image may show the car's own bonnet.
        self._nearest_m[self._nearest_m > 1e9] = -np.inf

    def paint(self, points_map: Array, rgb: Array, unpainted: Array) -> Array:
        """Colours the points that this image shows. Returns the indices that it does not."""
        index, u, v, depth = in_view(points_map[unpainted], self._P, self._size_wh)
        # The slack is for the road, whose depth changes quickly from one row to the next.
        seen = depth / 1.15 - 0.3 < self._nearest_m[v, u]
        rgb[unpainted[index[seen]]] = self._rgb[v[seen], u[seen]]
        return np.delete(unpainted, index[seen])


class WorldMap:
    """A sequence's scans as one cloud, in the LiDAR frame of the first scan."""

    def __init__(self, folder: Path, colouring: str | None, every: int) -> None:
        self._dataset = dataset = open_layouts(folder)
        assert isinstance(dataset.reader, KittiReader)
        self._reader = reader = dataset.reader
        if not reader.files["scan"]:
            raise KittiCarlaError(f"{reader.folder} has no LiDAR scans, of which a map is made.")
        if (poses := dataset.T_first_lidar) is None:
            raise KittiCarlaError(f"{reader.folder} has no poses, so its scans cannot be placed.")
        if list(scans := reader.files["scan"]) != list(range(len(poses))):
            raise KittiCarlaError(
                f"{reader.folder} has {len(poses)} poses for {len(scans)} scans, which must be "
                "numbered from 0; run `kitti-carla check`."
            )
        self._frames, self._T_map_lidar = reader.frames[::every], poses
        self._labelled = bool(reader.files["point_labels"]) or reader.scan(0).classes is not None
        possible = [self._labelled, bool(reader.files["left"]), True]
        offered = [name for name, can in zip(COLOURINGS, possible, strict=True) if can]
        self.colouring = colouring or offered[0]
        if self.colouring not in offered:
            raise KittiCarlaError(
                f"{reader.folder} lacks the files to colour by {colouring}; use "
                f"{' or '.join(offered)}."
            )
        self._vertex = np.dtype(_VERTEX + (_LABELS if self._labelled else []))
        self._views: deque[_View] = deque(maxlen=VIEWS_KEPT)
        self.points = sum(map(reader.point_count, self._frames))
        self.unseen = 0  # points that no camera gave a colour

    def write(self, path: Path) -> None:
        with whole_file(path, overwrite=False) as partial, partial.open("wb") as file:
            file.write(ply_header(self._vertex, self.points))
            for frame in progress(self._frames, "placing", len(self._frames), "scans"):
                file.write(self._vertices(frame).tobytes())

    def _vertices(self, frame: int) -> Array:
        reader, T_map_lidar = self._reader, self._T_map_lidar[frame]
        scan = self._dataset[frame].deskewed()
        points_map = transform_points(T_map_lidar, scan.points)
        vertices = np.empty(len(points_map), self._vertex)
        vertices["x"], vertices["y"], vertices["z"] = points_map.T
        vertices["intensity"] = 0 if scan.intensity is None else scan.intensity
        if self._labelled:
            if scan.classes is None:
                raise KittiCarlaError(
                    f"{reader.folder} has no labels for frame {frame}; run `kitti-carla check`."
                )
            vertices["semantic"], vertices["instance"] = scan.classes, scan.instances
        if self.colouring == "class":
            rgb = CLASS_COLOURS_RGB[vertices["semantic"]]
        else:
            intensity = vertices["intensity"][:, None]
            full = 1 if intensity.max(initial=0) <= 1 else 255
            rgb = np.repeat((intensity.clip(0, full) * (255 / full)).astype(np.uint8), 3, axis=1)
        if self.colouring == "camera":
            image, calibration = reader.image("left", frame), reader.calibration(frame)
            self._paint(_View(image, calibration, T_map_lidar, points_map), points_map, rgb)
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
