"""Renders and sends images on a thread of its own, so that they trail the tick as CARLA's do."""

import queue
import struct
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from kitti_carla_ros.embedded.faults import Faults
from kitti_carla_ros.embedded.jit import Array
from kitti_carla_ros.embedded.rendering.renderer import Renderer, SceneState
from kitti_carla_ros.embedded.world.sensors import SceneCamera

_LATE_S = (0.02, 0.25)
_READ_BACK_S = 0.05


class RenderJob(NamedTuple):
    frame: int
    seconds: float
    renderer: Renderer
    instant: SceneState
    cameras: list[tuple[SceneCamera, Array, float]]  # Each with its pose and its gain.


class RenderThread:
    def __init__(self, faults: Faults, canned: bool, frame_now: Callable[[], int]) -> None:
        self._frame_now = frame_now
        self._faults, self._canned = faults, canned
        self._pending: queue.Queue[RenderJob] = queue.Queue(maxsize=2)
        self._delays = np.random.default_rng(3)
        self._late: dict[int, threading.Thread] = {}
        self._failure: Exception | None = None
        threading.Thread(target=self._work, daemon=True).start()

    def submit(self, job: RenderJob) -> None:
        """Queues a job. It waits while the thread is behind, so that no image is lost."""
        if self._failure:
            raise self._failure
        self._pending.put(job)

    def _work(self) -> None:
        while True:
            job = self._pending.get()
            try:
                self._render_and_send(job)
            except Exception as error:  # Raised again where the client will see it.
                self._failure = error

    def _render_and_send(self, job: RenderJob) -> None:
        frame = job.frame
        if self._faults.late_headers:
            time.sleep(_READ_BACK_S)
            frame = min(self._frame_now(), frame + 1)
        if any(camera.canned is None for camera, *_ in job.cameras):
            job.renderer.stage(job.instant)
        for camera, pose, gain in sorted(job.cameras, key=lambda shot: shot[1].tobytes()):
            image = camera.canned
            if image is None:
                image = job.renderer.image(camera.kind, pose, camera.viewport)
                camera.canned = image if self._canned else None
            if gain != 1 and not self._canned:
                image = _brightened(image, gain)
            header = camera.kind, frame, job.seconds, pose.tobytes()
            payload = struct.pack("<IIf", *camera.viewport), image.data.cast("B")
            send = partial(camera.stream.send, *header, *payload)
            for _ in range(2 if self._faults.doubled_images else 1):
                if self._faults.late_images:
                    self._send_late(camera.stream.number, send)
                else:
                    send()

    def _send_late(self, stream: int, send: Callable[[], None]) -> None:
        """Sends an image after a delay. One camera's stay in order, as they share a socket."""
        previous = self._late.get(stream)

        def deliver() -> None:
            if previous:
                previous.join()
            send()

        timer = self._late[stream] = threading.Timer(self._delays.uniform(*_LATE_S), deliver)
        timer.daemon = True
        timer.start()


def _brightened(image: Array, gain: float) -> Array:
    pixels = image.view(np.uint8).reshape(*image.shape, 4)
    scaled = cv2.multiply(pixels, (gain, gain, gain, 1.0))
    return np.asarray(scaled).view(np.uint32).reshape(image.shape)
