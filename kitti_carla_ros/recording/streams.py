"""From a recording's serialised messages to samples: the same code live and from a bag."""

import functools
from collections.abc import Callable

from kitti_carla_ros.recording import cdr, topics
from kitti_carla_ros.recording.assembly import Assembler
from kitti_carla_ros.recording.records import StartRecord, parse_frame_record


class Streams:
    def __init__(self, start: StartRecord, *, with_images: bool) -> None:
        self.assembler = Assembler(start.timing, with_images=with_images)
        self.slices = 0
        self.seam_deg = 0.0
        self.warnings: list[str] = []  # that came up during the drive
        self.readers: dict[str, Callable[[cdr.Data], None]] = {
            topics.ODOMETRY: lambda data: self.assembler.add_motion(*cdr.decode_odometry(data)),
            topics.SLICES: self._read_slice,
            topics.FRAMES: self._read_record,
        }
        for stream in start.settings.cameras.streams if with_images else ():
            self.readers[topics.image_topic(stream)] = functools.partial(self._read_image, stream)

    def _read_slice(self, data: cdr.Data) -> None:
        self.slices += 1
        self.assembler.add_slice(*cdr.decode_slice(data))

    def _read_record(self, data: cdr.Data) -> None:
        record = parse_frame_record(cdr.decode_string(data))
        self.seam_deg = record.seam_deg
        self.warnings += record.warnings
        self.assembler.add_record(record)

    def _read_image(self, stream: str, data: cdr.Data) -> None:
        self.assembler.add_image(stream, *cdr.decode_image(data))
