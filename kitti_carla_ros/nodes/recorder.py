"""The recorder: writes a drive's topics as a bag and as KITTI data."""

import logging
import signal
from functools import partial
from pathlib import Path

import kitti_carla_ros
from kitti_carla_ros.datasets.conversion import require_unused
from kitti_carla_ros.pipeline.backpressure import Consumer, announced_settings
from kitti_carla_ros.pipeline.bus import Qos
from kitti_carla_ros.pipeline.recorder import DISK_NEARLY_FULL, prepare_recording, recording_into
from kitti_carla_ros.recorded.topics import data_topics
from kitti_carla_ros.ros.clouds import warm_up
from kitti_carla_ros.ros.runtime import Runtime, run_node
from kitti_carla_ros.system.stopping import INTERRUPTED

log = logging.getLogger("kitti_carla_ros.nodes.recorder")

_NAP_S = 0.015  # nobody waits for it, and messages cost less in batches


def _record(runtime: Runtime, folder: Path, run: str) -> int:
    require_unused(folder)
    warm_up()
    if (settings := announced_settings(runtime, run)) is None:
        return INTERRUPTED
    prepare_recording(folder, settings)
    consumer = Consumer(runtime, "recorder", run)
    if (start := consumer.wait_for_start()) is None:
        return INTERRUPTED
    try:
        with recording_into(folder, start, runtime.node.get_namespace()) as recorder:
            for topic, (msgtype, depth) in data_topics(start.rig, start.timing).items():
                runtime.listen(
                    topic, msgtype, Qos(depth, kept=True), partial(recorder.store, topic)
                )
            while consumer.listen(recorder.sweeps_done, _NAP_S):
                if not recorder.convert():
                    consumer.request_stop(DISK_NEARLY_FULL)
            return recorder.finish(consumer.end)
    except Exception as error:
        consumer.request_stop(str(error))
        raise
    finally:
        consumer.leave()


def _convert(runtime: Runtime, bag: str, folder: Path) -> int:
    # There is no bridge to wait for, and a conversion resumes.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
    options = {name: runtime.given.get(name) for name in ("layouts", "sequence")}
    manifest = kitti_carla_ros.convert_bag(bag, folder, **options)
    frames, gaps = manifest["frames_written"], len(manifest["gaps"])
    log.info("%d frames and %d gaps in %s.", frames, gaps, folder)
    return 0


def _work(runtime: Runtime) -> int:
    options = runtime.options("out", "bag", "run")
    if options.bag:
        return _convert(runtime, options.bag, options.folder())
    return _record(runtime, options.folder(), options.run)


if __name__ == "__main__":
    run_node("recorder", _work)
