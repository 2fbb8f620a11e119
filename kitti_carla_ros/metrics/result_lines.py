"""Counts the lines of labels and results that do not score as their author may expect."""

import logging
import math
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.datasets.kitti.calib import read_calibration
from kitti_carla_ros.datasets.kitti.images import image_size_wh
from kitti_carla_ros.datasets.kitti.labels import DONT_CARE, LEVELS, TYPES, Label, with_projection

_KNOWN_TYPES = {name.lower() for name in (*TYPES, DONT_CARE)}
_LOWEST_PX = min(height_px for height_px, _, _ in LEVELS.values())
_MOST_NOTES = 10
_MOST_RAD = 4 * math.pi  # some detectors do not wrap their angles

_log = logging.getLogger(__name__)


class LineNotes:
    """Counts such lines by the reason, for one warning each."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()

    def add(self, note: str, lines: int = 1) -> None:
        """`note` goes on from a number, as in "results have no score"."""
        self._counts[note] += lines

    def check_fields(self, labels: Iterable[Label], what: str) -> None:
        for label in labels:
            if abs(label.rotation_y) > _MOST_RAD:
                self.add(f"{what} have a rotation_y of over two turns; it is in radians")
            # The tracking benchmark's labels call a sitting person `Person`.
            if label.type.lower() not in _KNOWN_TYPES and (what, label.type) != (
                "labels",
                "Person",
            ):
                self.add(
                    f"{what} are of the type {label.type[:30]!r}, and count for no class. KITTI's "
                    "are Car, Pedestrian and Cyclist"
                )

    def check_image_boxes(self, results: Iterable[Label]) -> None:
        for result in results:
            left, top, right, bottom = result.box_2d
            if bottom == top:
                self.add(
                    "results have no image box, and KITTI's protocol ignores them. For a LiDAR "
                    "method, pass --project-boxes"
                )
            elif right < left or bottom < top:
                self.add("results have an image box that is not left, top, right, bottom")
            elif bottom - top < _LOWEST_PX:
                self.add(f"results are under {_LOWEST_PX} px high, and ignored as in KITTI")

    def projected(self, results: list[Label], calib: Path, image: Path) -> list[Label | None]:
        """Each result with the image box of its 3D box. None for one outside the image."""
        if absent := [path for path in (calib, image) if not path.exists()]:
            raise KittiCarlaError(f"--project-boxes needs {absent[0]}, beside the labels' folder.")
        P, size_wh = read_calibration(calib).P_left, image_size_wh(image)
        seen = [with_projection(result, P, size_wh) for result in results]
        self.add(
            "results have no 3D box in the camera's view, where alone objects are labelled",
            seen.count(None),
        )
        return seen

    def warn(self) -> None:
        for note, count in (+self._counts).most_common(_MOST_NOTES):
            _log.warning("warning: %d %s.", count, note)
