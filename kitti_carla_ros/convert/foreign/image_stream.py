"""One camera's images, handed to sweeps by stamp."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from kitti_carla_ros.bags.foreign.headers import stamp_ns_of
from kitti_carla_ros.bags.foreign.images import read_image
from kitti_carla_ros.bags.reading import Bag
from kitti_carla_ros.convert.foreign.ordering import by_stamp
from kitti_carla_ros.convert.foreign.rectification import Rectifier
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array

_REORDERED_IMAGES = 4


class Shot(NamedTuple):
    stamp_ns: int
    message: Any


class ImageStream:
    def __init__(self, bag: Bag, topic: str, rectifier: Rectifier) -> None:
        self.topic = topic
        self._bag, self._rectifier = bag, rectifier
        self._shots = by_stamp(self._read(), _REORDERED_IMAGES)
        self._before: Shot | None = None
        self._after: Shot | None = None

    def take(self, stamp_ns: int, within_ns: int) -> Shot | None:
        """The nearest image, once only. Successive calls ask for later stamps."""
        self._after = self._after or next(self._shots, None)
        while self._after and self._after.stamp_ns <= stamp_ns:
            if not self._before or self._before.stamp_ns < self._after.stamp_ns:
                self._before = self._after
            self._after = next(self._shots, None)
        near = [shot for shot in (self._before, self._after) if shot]
        shot = min(near, key=lambda shot: abs(shot.stamp_ns - stamp_ns), default=None)
        if shot is None or abs(shot.stamp_ns - stamp_ns) > within_ns:
            return None
        self._before = None
        if shot is self._after:
            self._after = None
        return shot

    def pixels(self, shot: Shot) -> Array:
        return self._rectifier(read_image(shot.message))

    def _read(self) -> Iterator[Shot]:
        for raw in self._bag.messages([self.topic]):
            try:
                message = self._bag.decode(self.topic, raw.data)
            except KittiCarlaError:
                continue  # the sweep that needed it is listed as having no image
            yield Shot(stamp_ns_of(message), message)
