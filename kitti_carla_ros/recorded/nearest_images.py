"""Gives every frame an image of KITTI's cameras, where those are slower than the frames."""

from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import replace

from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.core.sample import Gap, Sample, split_stream
from kitti_carla_ros.settings.rig import RigSettings


def slow_streams_ns(rig: RigSettings) -> dict[str, int]:
    """The period of each image stream that KITTI shows, and that some sweeps lack."""
    rates_hz = {
        name: camera.rate_hz
        for name, camera in rig.cameras.items()
        if name in (rig.kitti.left, rig.kitti.right) and camera.rate_hz
    }
    # Just above the frames' rate, a late tick can leave a sweep without an image too.
    return {
        stream: round(1e9 / rate_hz)
        for stream in rig.streams
        if 0 < (rate_hz := rates_hz.get(split_stream(stream)[0], 0)) < 2 * rig.frames_hz
    }


class NearestImages:
    """Holds a frame that lacks an image until the next one is known, and gives it the nearer.

    An image is lent to frames within one of its periods, and so not across an outage.
    """

    def __init__(self, periods_ns: Mapping[str, int]) -> None:
        self._periods_ns = periods_ns
        self._longest_ns = max(periods_ns.values(), default=0)
        self._waiting: deque[Sample | Gap] = deque()
        self._images: dict[str, dict[int, Array]] = {stream: {} for stream in periods_ns}

    def add(self, frame: Sample | Gap) -> Iterator[Sample | Gap]:
        """The frames that are settled now, in order."""
        self._waiting.append(frame)
        oldest_ns = self._waiting[0].stamp_ns - self._longest_ns
        for stream, images in self._images.items():
            taken = frame.images_taken(stream) if isinstance(frame, Sample) else {}
            self._images[stream] = {ns: i for ns, i in images.items() if ns >= oldest_ns} | {
                **taken
            }
        while self._waiting and self._is_settled(self._waiting[0], frame.stamp_ns):
            yield self._filled(self._waiting.popleft())

    def finish(self) -> Iterator[Sample | Gap]:
        while self._waiting:
            yield self._filled(self._waiting.popleft())

    def _lacking(self, frame: Sample | Gap) -> list[str]:
        return [s for s in self._periods_ns if isinstance(frame, Sample) and s not in frame.images]

    def _is_settled(self, frame: Sample | Gap, now_ns: int) -> bool:
        later = (max(self._images[s], default=0) > frame.stamp_ns for s in self._lacking(frame))
        return all(later) or now_ns > frame.stamp_ns + self._longest_ns

    def _filled(self, frame: Sample | Gap) -> Sample | Gap:
        for stream in self._lacking(frame):
            assert isinstance(frame, Sample)
            images, frame_ns = self._images[stream], frame.stamp_ns
            away_ns, stamp_ns = min(((abs(ns - frame_ns), ns) for ns in images), default=(0, 0))
            if images and away_ns <= self._periods_ns[stream]:
                frame = replace(
                    frame,
                    images={**frame.images, stream: images[stamp_ns]},
                    image_stamps_ns={**frame.image_stamps_ns, stream: stamp_ns},
                    image_series={stream: {}, **frame.image_series},
                )
        return frame
