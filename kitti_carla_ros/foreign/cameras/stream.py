"""Reads each camera's images in order of time, so that a sweep can take the nearest."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from kitti_carla_ros.bags.reading import Bag
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.foreign.cameras.images import holds_depth, read_image
from kitti_carla_ros.foreign.clocks import OTHER_CLOCK_NS, Clocks, Timeline
from kitti_carla_ros.foreign.messages import stamp_ns_of
from kitti_carla_ros.foreign.options import ImportOptions
from kitti_carla_ros.foreign.ordering import Consecutive, Nearest, by_stamp

_REORDERED_IMAGES = 4
_TIMED_IMAGES = 30


class StampedImage(NamedTuple):
    stamp_ns: int
    message: Any


def _decoded(bag: Bag, topic: str) -> Iterator[tuple[int, Any]]:
    """Each readable message, as (log time, message)."""
    for raw in bag.messages([topic]):
        try:
            message = bag.decode(topic, raw.data)
        except KittiCarlaError:
            continue  # the sweep that needed it is listed as having no image
        yield raw.log_ns, message


def _first_timeline(bag: Bag, topic: str) -> Timeline:
    times_ns = [(log, stamp_ns_of(m)) for log, m in islice(_decoded(bag, topic), _TIMED_IMAGES)]
    return Timeline(*np.array(times_ns, np.int64).reshape(-1, 2).T)


def _bits_used(bag: Bag, topic: str, options: ImportOptions) -> int | None:
    """How many of 16 bits the camera uses, which no message says. None for other images."""
    brightest = None
    for _, message in _decoded(bag, topic):
        with contextlib.suppress(KittiCarlaError):
            pixels = read_image(message, holds_depth(topic, message, options))
            if pixels.dtype != np.uint16:
                break
            if (brightest := max(brightest or 0, int(pixels.max()))) >= 2**14:
                break
    return None if brightest is None else min(n for n in range(8, 17, 2) if brightest < 2**n)


class ImageStream:
    """Hands out one topic's images in order of time.

    `offset_ns` puts the stamps on the LiDAR's clock, whose last sweep ends at `end_ns`.
    """

    def __init__(
        self, bag: Bag, topic: str, offset_ns: int, end_ns: int, bits: int, options: ImportOptions
    ) -> None:
        self.topic = topic
        self._bits, self._options = bits, options

        def in_order() -> Iterator[StampedImage]:
            images = (StampedImage(stamp_ns_of(m) + offset_ns, m) for _, m in _decoded(bag, topic))
            # A few stamps far in the future would otherwise hold up all that follow them.
            usable = (image for image in images if image.stamp_ns < end_ns + OTHER_CLOCK_NS)
            return by_stamp(usable, _REORDERED_IMAGES)

        # Each reads the bag by itself, and only if it is used.
        self.take, self.every = Nearest(in_order()).take, Consecutive(in_order())

    def pixels(self, image: StampedImage) -> Array:
        """Decodes an image to 8 bits, or depth to metres."""
        pixels = read_image(image.message, holds_depth(self.topic, image.message, self._options))
        if pixels.dtype == np.uint16:
            return np.asarray(np.minimum(pixels >> (self._bits - 8), 255), np.uint8)
        return pixels


class BagImages:
    """Opens image topics on the LiDAR's clock, and at the scale of their pixels."""

    def __init__(self, bag: Bag, end_ns: int, clocks: Clocks, options: ImportOptions) -> None:
        self._bag, self._end_ns = bag, end_ns
        self._clock = functools.cache(
            lambda topic: clocks.adopt(topic, _first_timeline(bag, topic))
        )
        self._used_bits = functools.cache(lambda topic: _bits_used(bag, topic, options))
        self._bits, self._options = options.image_bits, options

    def open(self, topic: str, group: Sequence[str] = ()) -> ImageStream:
        """The topics of a `group` share one bit depth, so that a pair is equally bright."""
        bits = self._bits_of([topic, *group])
        return ImageStream(
            self._bag, topic, self._clock(topic)[0], self._end_ns, bits, self._options
        )

    def notes(self, group: Sequence[str]) -> list[str]:
        lines, bits = [line for t in group for line in self._clock(t)[1]], self._bits_of(group)
        if any(map(self._used_bits, group)):
            lines.append(
                f"  16-bit pixels: 0 to {2**bits - 1} ({bits} bits) becomes 0 to 255 "
                "(see --image-bits)"
            )
        return lines

    def corrections(self, group: Sequence[str]) -> list[str]:
        scaled = self._bits_of(group) != 16 and any(map(self._used_bits, group))
        return ["bits"] * scaled + ["clock" for topic in group if self._clock(topic)[0]]

    def _bits_of(self, group: Sequence[str]) -> int:
        return self._bits or max((self._used_bits(topic) or 8 for topic in group), default=8)
