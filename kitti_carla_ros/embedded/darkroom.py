"""Renders and sends images on a thread of its own, so that they trail the tick as CARLA's do."""

import queue
import struct
import threading
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from kitti_carla_ros.embedded.faults import Faults
from kitti_carla_ros.embedded.jit import Array
from kitti_carla_ros.embedded.renderer import Instant, Renderer
from kitti_carla_ros.embedded.sensors import Camera

_LATE_S = (0.02, 0.25)


class Exposure(NamedTuple):
    frame: int
    seconds: float
    renderer: Renderer
    instant: Instant
    cameras: list[tuple[Camera, Array]]  # Each with its pose.


class Darkroom:
    def __init__(self, faults: Faults, canned: bool) -> None:
        self._faults, self._canned = faults, canned
        self._pending: queue.Queue[Exposure] = queue.Queue(maxsize=2)
        self._delays = np.random.default_rng(3)
        self._late: dict[int, threading.Thread] = {}
        self._failure: Exception | None = None
        threading.Thread(target=self._work, daemon=True).start()

    def submit(self, exposure: Exposure) -> None:
        """Waits while the thread is behind, which slows the ticks and loses nothing."""
        if self._failure:
            raise self._failure
        self._pending.put(exposure)

    def _work(self) -> None:
        while True:
            exposure = self._pending.get()
            try:
                self._develop(exposure)
            except Exception as error:  # Raised again where the client will see it.
                self._failure = error

    def _develop(self, exposure: Exposure) -> None:
        if any(camera.canned is None for camera, _ in exposure.cameras):
            exposure.renderer.stage(exposure.instant)
        for camera, pose in sorted(exposure.cameras, key=lambda shot: shot[1].tobytes()):
            image = camera.canned
            if image is None:
                image = exposure.renderer.image(camera.kind, pose, camera.lens)
                camera.canned = image if self._canned else None
            header = camera.kind, exposure.frame, exposure.seconds, pose.tobytes()
            payload = struct.pack("<IIf", *camera.lens), image.data.cast("B")
            send = partial(camera.stream.send, *header, *payload)
            for _ in range(2 if self._faults.doubled_images else 1):
                if self._faults.late_images:
                    self._send_late(camera.stream.number, send)
                else:
                    send()

    def _send_late(self, stream: int, send: Callable[[], None]) -> None:
        """One camera's images stay in order, as they share a socket."""
        previous = self._late.get(stream)

        def deliver() -> None:
            if previous:
                previous.join()
            send()

        timer = self._late[stream] = threading.Timer(self._delays.uniform(*_LATE_S), deliver)
        timer.daemon = True
        timer.start()
