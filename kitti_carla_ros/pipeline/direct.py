"""A recording with no ROS: the drive hands its messages straight to the recorder.

As a program it takes a settings file and a folder, and writes why it failed to standard output.
"""

import logging
import os
import sys
import uuid
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.topics import NAMESPACE
from kitti_carla_ros.pipeline.drive import Drive
from kitti_carla_ros.pipeline.recorder import DISK_NEARLY_FULL, prepare_recording, recording_into
from kitti_carla_ros.recorded.records import EndRecord, StartRecord
from kitti_carla_ros.sensors.base import Message
from kitti_carla_ros.settings.drive import Settings, require_memory
from kitti_carla_ros.system.stopping import STOP_SIGNALS, handling
from kitti_carla_ros.system.tuning import reuse_freed_memory


class _ToRecorder:
    """The outlet. A thread records one sweep while the server makes the next."""

    def __init__(self, folder: Path, cleanup: ExitStack) -> None:
        self.run, self.interrupted, self.status = uuid.uuid4().hex, False, 1
        self._folder, self._cleanup = folder, cleanup
        self._sweep: list[Message] = []
        self._recorded: Future[None] | None = None

    def interrupt(self, *_: object) -> None:
        self.interrupted = True

    def ready(self) -> bool:
        return not self.interrupted

    def start(self, record: StartRecord) -> None:
        self._recorder = self._cleanup.enter_context(
            recording_into(self._folder, record, NAMESPACE)
        )
        self._thread = self._cleanup.enter_context(ThreadPoolExecutor(1))

    def before_sweep(self, sweeps: int) -> None:
        if self._recorded:
            self._recorded.result()
        self._recorded, self._sweep = self._thread.submit(self._record, self._sweep), []

    def send(self, messages: Iterable[Message]) -> None:
        self._sweep += messages

    def end(self, record: EndRecord, *, at_once: bool = False) -> None:
        if record.outcome != "complete":
            print(record.reason, flush=True)
        if self._recorded and not at_once:
            self._recorded.result()
            for message in self._sweep:
                self._recorder.store(*message)
            self.status = self._recorder.finish(record)

    def _record(self, messages: list[Message]) -> None:
        for message in messages:
            self._recorder.store(*message)
        if not self._recorder.convert():
            raise KittiCarlaError(DISK_NEARLY_FULL)


def record_directly(settings: Settings, folder: Path) -> int:
    """Returns the exit status."""
    require_memory(settings)
    prepare_recording(folder, settings)
    with ExitStack() as cleanup:
        outlet = _ToRecorder(folder, cleanup)
        with handling(STOP_SIGNALS, outlet.interrupt):
            Drive(settings, outlet).run()
    return outlet.status


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    logging.getLogger("kitti_carla_ros").setLevel(logging.INFO)
    reuse_freed_memory()
    config, out = map(Path, sys.argv[1:])
    try:
        status = record_directly(Settings.model_validate_json(config.read_bytes()), out)
    except (KittiCarlaError, OSError) as error:
        print(error, flush=True)
        status = 1
    # The CARLA client's threads can abort an interpreter that is shutting down.
    os._exit(status)
