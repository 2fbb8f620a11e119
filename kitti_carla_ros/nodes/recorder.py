"""The recorder: writes the bag, and converts the very same bytes to KITTI as they come."""

import errno
import functools
import logging
import os
import shutil
import signal
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import Any

from rclpy.serialization import serialize_message

import kitti_carla_ros
from kitti_carla_ros.bags import cdr
from kitti_carla_ros.bags.naming import TF, TF_STATIC, TopicSpec, full_name
from kitti_carla_ros.bags.writing import BagWriter
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.sample import Gap, Sample
from kitti_carla_ros.core.timing import START_NS
from kitti_carla_ros.datasets.conversion import Conversion, claim, require_unused
from kitti_carla_ros.recording import topics
from kitti_carla_ros.recording.disk import bytes_a_frame, frames_that_fit
from kitti_carla_ros.recording.notices import bag_notices, drive_notices
from kitti_carla_ros.recording.progress import Progress
from kitti_carla_ros.recording.records import StartRecord
from kitti_carla_ros.recording.source import Recording
from kitti_carla_ros.ros.backpressure import Consumer
from kitti_carla_ros.ros.clouds import warm_up
from kitti_carla_ros.ros.launching.specs import EXPORT_SETTINGS, INTERRUPTED
from kitti_carla_ros.ros.outputs import message_class, static_transforms
from kitti_carla_ros.ros.runtime import Runtime, drive_settings, run_node, transient_local_qos
from kitti_carla_ros.settings.drive import Settings
from kitti_carla_ros.system.stopping import launcher_failure

log = logging.getLogger("kitti_carla_ros.nodes.recorder")

_NAP_S = 0.015  # nobody waits for it, and messages cost less in batches
# Compressing a default frame takes about 0.15 s of one core.
_SPARE_CORES, _SPARE_SWEEP_S = 4, 1.0
_TF_SPECS = {
    TF: TopicSpec("tf2_msgs/msg/TFMessage", 100),
    TF_STATIC: TopicSpec("tf2_msgs/msg/TFMessage", 1),
}


class Recorder:
    def __init__(self, runtime: Runtime, folder: Path, start: StartRecord) -> None:
        self._folder = folder
        self._settings = settings = start.settings
        self._recording = Recording(start)
        self._readers = self._recording.readers
        self._conversion = Conversion(
            folder, start.run, start.rig.geometry, settings.export, self._recording.facts
        )
        specs = topics.data_topics(start.rig, start.timing)
        self._bag = BagWriter(
            folder / "bag",
            runtime.node.get_namespace(),
            {**specs, **_TF_SPECS, topics.RECORDING: topics.RECORDING_SPEC},
            compress=_compresses(start),
        )
        self._bag.write(topics.RECORDING, START_NS, cdr.encode_string(start.model_dump_json()))
        # TF is made from the truth, not recorded, so that no foreign publisher gets into the bag.
        self._bag.write(TF_STATIC, START_NS, serialize_message(static_transforms(start.rig)))
        self._bag.flush()
        self._latest_ns = START_NS
        self._records = 0
        self._names = {
            t: full_name(runtime.node.get_namespace(), t) for t in self._recording.streams.readers
        }
        self._counts = dict.fromkeys(self._readers, 0)
        for topic, (msgtype, depth) in specs.items():
            store = functools.partial(self._store, topic)
            runtime.subscribe(
                message_class(msgtype), topic, store, transient_local_qos(depth), raw=True
            )

    def record(self, consumer: Consumer) -> int:
        """Returns the exit status."""
        settings, progress = self._settings, Progress(self._settings)
        try:
            while consumer.listen(self._recording.streams.assembler.sweeps_done, _NAP_S):
                if self._convert(self._recording.ready()):
                    progress.update(self._conversion.writer.frames_written)
                    if frames_that_fit(self._folder, settings) <= 0:
                        consumer.request_stop(
                            "the disk is nearly full. Free some space, or lower bag.keep_free_gb."
                        )
            if consumer.end:
                end = cdr.encode_string(consumer.end.model_dump_json())
                self._bag.write(topics.RECORDING, self._latest_ns, end)
            elif failure := launcher_failure():
                self._recording.facts["reason"] += f": {failure}"
            self._convert(self._recording.finish(consumer.end))
            self._bag.close()
        except BaseException:
            self._bag.abandon()
            raise
        self._recording.facts["input_messages"] = {
            name: self._counts[t] for t, name in self._names.items()
        }
        self._recording.write_route(self._folder)
        manifest = self._conversion.finish(self._recording.readings(), bag_notices(settings))
        if settings.drops_bag:
            self._drop_bag(manifest)
        log.info(progress.summary(self._folder, manifest))
        if manifest["outcome"] == "interrupted":
            return INTERRUPTED
        # A complete drive has a reason only where the road ended before the frames did.
        enough = manifest["frames_written"] >= (1 if manifest["reason"] else settings.frames)
        return 0 if manifest["outcome"] == "complete" and enough else 1

    def _drop_bag(self, manifest: dict[str, Any]) -> None:
        if manifest["status"] == "finished" and manifest["outcome"] in ("complete", "interrupted"):
            shutil.rmtree(self._folder / "bag")
        else:
            log.warning("The bag is kept, since the recording did not end well.")

    def _store(self, topic: str, data: bytes) -> None:
        if topic == topics.FRAMES:  # no header, and one a sweep
            stamp_ns = START_NS + self._records * self._settings.sweep_ns
            self._records += 1
        else:
            stamp_ns = cdr.stamp_of(data)
        self._bag.write(topic, stamp_ns, data)
        if topic == topics.ODOMETRY:
            self._latest_ns = stamp_ns
            self._bag.write(TF, stamp_ns, cdr.encode_tf(stamp_ns, cdr.decode_odometry(data)[1][:7]))
        if read := self._readers.get(topic):
            self._counts[topic] += 1
            read(data)

    def _convert(self, frames: Iterable[Sample | Gap]) -> bool:
        any_frame = False
        for frame in frames:
            # The bag first: whatever a kill leaves in the layouts must be in the bag too.
            self._bag.flush()
            if isinstance(frame, Gap):
                log.warning("No frame at %.3f s: %s.", frame.stamp_ns / 1e9, frame.reason)
            self._conversion.add(frame)
            any_frame = True
        return any_frame


def _compresses(start: StartRecord) -> bool:
    """`auto` compresses unless that would take CPU time from the drive."""
    if start.settings.bag.compress != "auto":
        return start.settings.bag.compress
    sweep_s = start.timing.ticks_per_sweep / start.ticks_per_s
    return len(os.sched_getaffinity(0)) >= _SPARE_CORES or sweep_s >= _SPARE_SWEEP_S


def _check_disk(folder: Path, settings: Settings) -> None:
    fit, need_gb = (
        frames_that_fit(folder, settings),
        settings.frames * bytes_a_frame(settings) / 1e9,
    )
    if fit <= 0:
        raise KittiCarlaError(
            f"the disk of {folder} has no room for this recording ({need_gb:.1f} GB) beyond the "
            f"{settings.bag.keep_free_gb:g} GB of bag.keep_free_gb. Free some space."
        )
    log.info("Recording %d frames into %s needs up to %.1f GB.", settings.frames, folder, need_gb)
    if fit < settings.frames:
        log.warning("The disk may hold only %d of them; recording stops before it is full.", fit)


def _record(runtime: Runtime, folder: Path) -> int:
    require_unused(folder)
    _check_disk(folder, settings := drive_settings(runtime))
    for notice in drive_notices(settings):
        log.warning(notice)
    consumer = Consumer(runtime, "recorder", runtime.parameter("run"))
    warm_up()
    if (start := consumer.wait_for_start()) is None:
        return INTERRUPTED
    try:
        with claim(folder):
            require_unused(folder)
            return Recorder(runtime, folder, start).record(consumer)
    except Exception as error:
        consumer.request_stop(str(error))
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise KittiCarlaError(
                f"the disk is full. Free some space; then `kitti-carla convert` finishes {folder} "
                "from its bag."
            ) from error
        raise
    finally:
        consumer.leave()


def _convert_existing(runtime: Runtime, bag: str, folder: Path) -> int:
    # There is no bridge to wait for, and a conversion resumes.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
    options: dict[str, Any] = {name: runtime.parameter(name) or None for name in EXPORT_SETTINGS}
    manifest = kitti_carla_ros.convert_bag(bag, folder, **options)
    log.info(
        "%d frames and %d gaps in %s.", manifest["frames_written"], len(manifest["gaps"]), folder
    )
    return 0


def _work(runtime: Runtime) -> int:
    folder = Path(runtime.parameter("out") or f"out/{datetime.now():%Y-%m-%d_%H%M%S}").expanduser()
    if bag := runtime.parameter("bag"):
        return _convert_existing(runtime, bag, folder)
    return _record(runtime, folder)


def main() -> None:
    run_node("recorder", _work)


if __name__ == "__main__":
    main()
