"""The recorder's work: writes the bag, and converts the very same bytes to KITTI as they come."""

import errno
import logging
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from kitti_carla_ros.bags import cdr
from kitti_carla_ros.bags.messages import encode_links
from kitti_carla_ros.bags.naming import TF, TF_STATIC, full_name
from kitti_carla_ros.bags.writing import BagWriter
from kitti_carla_ros.core import topics
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.sample import Gap, Sample
from kitti_carla_ros.core.timing import START_NS
from kitti_carla_ros.datasets.conversion import Conversion, claim, require_unused
from kitti_carla_ros.pipeline.disk import bytes_a_frame, frames_that_fit
from kitti_carla_ros.pipeline.notices import bag_notices, drive_notices
from kitti_carla_ros.pipeline.progress import Progress
from kitti_carla_ros.recorded.records import EndRecord, StartRecord
from kitti_carla_ros.recorded.source import Recording
from kitti_carla_ros.recorded.topics import RECORDING_SPEC, TF_SPECS, data_topics
from kitti_carla_ros.settings.drive import Settings
from kitti_carla_ros.system.stopping import INTERRUPTED, launcher_failure

log = logging.getLogger(__name__)

DISK_NEARLY_FULL = "the disk is nearly full. Free some space, or lower bag.keep_free_gb."
# Compressing a default frame takes about 0.15 s of one core.
_SPARE_CORES, _SPARE_SWEEP_S = 4, 1.0


def prepare_recording(folder: Path, settings: Settings) -> None:
    """Refuses a disk with no room, and says what must be known before the drive."""
    fit = frames_that_fit(folder, settings)
    frames = settings.frames_expected()
    need_gb = frames * bytes_a_frame(settings) / 1e9
    if fit <= 0:
        raise KittiCarlaError(
            f"the disk of {folder} has no room for this recording ({need_gb:.1f} GB) beyond the "
            f"{settings.bag.keep_free_gb:g} GB of bag.keep_free_gb. Free some space."
        )
    count = f"about {frames}" if settings.laps else frames
    log.info("Recording %s frames into %s needs up to %.1f GB.", count, folder, need_gb)
    if fit < frames:
        log.warning("The disk may hold only %d of them; recording stops before it is full.", fit)
    for notice in drive_notices(settings):
        log.warning(notice)


@contextmanager
def recording_into(folder: Path, start: StartRecord, namespace: str) -> Iterator["Recorder"]:
    """Claims the folder. After a failure, the bag is left whole up to its last sweep."""
    try:
        with claim(folder):
            require_unused(folder)
            recorder = Recorder(folder, start, namespace)
            try:
                yield recorder
            finally:
                recorder.abandon()
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise KittiCarlaError(
            f"the disk is full. Free some space; then `kitti-carla convert` finishes {folder} "
            "from its bag."
        ) from error


class Recorder:
    def __init__(self, folder: Path, start: StartRecord, namespace: str) -> None:
        self._folder, self._namespace = folder, namespace
        self._settings = settings = start.settings
        self._recording = Recording(start)
        self._readers = self._recording.readers
        self._conversion = Conversion(
            folder, start.run, start.rig.geometry, settings.export, self._recording.facts
        )
        specs = data_topics(start.rig, start.timing) | TF_SPECS | {topics.RECORDING: RECORDING_SPEC}
        self._bag = BagWriter(folder / "bag", namespace, specs, compress=_compresses(start))
        self._bag.write(topics.RECORDING, START_NS, cdr.encode_string(start.model_dump_json()))
        # TF is made from the truth, not recorded, so that no foreign publisher gets into the bag.
        self._bag.write(TF_STATIC, START_NS, encode_links(START_NS, start.rig.links))
        self._bag.flush()
        self._closed = False
        self._latest_ns = START_NS
        self._counts = dict.fromkeys(self._readers, 0)
        self._progress = Progress(start)

    @property
    def sweeps_done(self) -> int:
        return self._recording.streams.assembler.sweeps_done

    def store(self, topic: str, data: bytes) -> None:
        if topic == topics.FRAMES:  # no header, and one a sweep
            stamp_ns = START_NS + self._counts[topic] * self._settings.sweep_ns
        else:
            stamp_ns = cdr.stamp_of(data)
        self._bag.write(topic, stamp_ns, data)
        if topic == topics.ODOMETRY:
            self._latest_ns = stamp_ns
            self._bag.write(TF, stamp_ns, cdr.encode_tf(stamp_ns, cdr.decode_odometry(data)[1][:7]))
        if read := self._readers.get(topic):
            self._counts[topic] += 1
            read(data)

    def convert(self) -> bool:
        """Writes the frames that are whole. Returns whether the disk has room for more."""
        if not self._convert(self._recording.ready()):
            return True
        return frames_that_fit(self._folder, self._settings) > 0

    def finish(self, end: EndRecord | None) -> int:
        """Closes the bag and the dataset, and returns the exit status. None is a drive cut off."""
        recording, settings = self._recording, self._settings
        if end:
            record = cdr.encode_string(end.model_dump_json())
            self._bag.write(topics.RECORDING, self._latest_ns, record)
        elif failure := launcher_failure():
            recording.facts["reason"] += f": {failure}"
        self._convert(recording.finish(end))
        self._bag.close()
        self._closed = True
        recording.facts["input_messages"] = {
            full_name(self._namespace, topic): self._counts[topic]
            for topic in recording.streams.readers
        }
        recording.describe(self._folder)
        manifest = self._conversion.finish(recording.readings(), bag_notices(settings))
        ended_well = manifest["outcome"] in ("complete", "interrupted")
        if settings.drops_bag and ended_well and manifest["status"] == "finished":
            shutil.rmtree(self._folder / "bag")
        elif settings.drops_bag:
            log.warning("The bag is kept, since the recording did not end well.")
        log.info(self._progress.summary(self._folder, manifest))
        if manifest["outcome"] == "interrupted":
            return INTERRUPTED
        # A complete drive has a reason only where its road or its laps ended.
        enough = manifest["frames_written"] >= (1 if manifest["reason"] else settings.frames)
        return 0 if manifest["outcome"] == "complete" and enough else 1

    def abandon(self) -> None:
        if not self._closed:
            self._bag.abandon()

    def _convert(self, frames: Iterable[Sample | Gap]) -> bool:
        any_frame = False
        for frame in frames:
            # The bag first: whatever a kill leaves in the layouts must be in the bag too.
            self._bag.flush()
            if isinstance(frame, Gap):
                log.warning("No frame at %.3f s: %s.", frame.stamp_ns / 1e9, frame.reason)
            elif self._conversion.layouts:  # the bag alone needs no sensor model
                frame = self._recording.sensors.measure(frame)
            self._conversion.add(frame)
            any_frame = True
        return any_frame


def _compresses(start: StartRecord) -> bool:
    """`auto` compresses unless that would take CPU time from the drive."""
    if start.settings.bag.compress != "auto":
        return start.settings.bag.compress
    sweep_s = start.timing.ticks_per_sweep / start.ticks_per_s
    return len(os.sched_getaffinity(0)) >= _SPARE_CORES or sweep_s >= _SPARE_SWEEP_S
