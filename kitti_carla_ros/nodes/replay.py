"""The player: publishes a recording in the bridge's place, and waits for the same nodes."""

import logging
from pathlib import Path

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.pipeline.player import Player
from kitti_carla_ros.recorded.source import EMBEDDED_NOTICE, find_start, lasts_s, open_drive_bag
from kitti_carla_ros.ros.runtime import Runtime, run_node
from kitti_carla_ros.ros.source import SourceNode
from kitti_carla_ros.settings.arguments import settings_of, with_pacing
from kitti_carla_ros.settings.degradation import load_degradation

log = logging.getLogger("kitti_carla_ros.nodes.replay")

_DISCOVERY_S = 3.0  # the period at which Fast DDS announces a process


def _work(runtime: Runtime) -> int:
    options = runtime.options("bag", "degrade", "run", "consumers", "estimate", "lockstep")
    if not options.bag:
        raise KittiCarlaError("name the recording to play in the parameter `bag`.")
    bag = open_drive_bag(Path(options.bag))
    if (found := find_start(bag)) is None:
        raise KittiCarlaError(
            f"{bag.path} is not a kitti_carla recording. `ros2 bag play` plays any bag, "
            "`kitti-carla odometry --bag` runs KISS-ICP on it, and `kitti-carla convert` turns "
            "it into KITTI data."
        )
    namespace, start = found
    if options.degrade:
        degradation = load_degradation(options.degrade, start.rig, start.timing.sweep_ns)
        start = start.degraded_by(degradation)
        for line in (*degradation.plan, *degradation.warnings(lasts_s(bag, namespace, start))):
            log.info("%s", line)
    # How the drive was paced then says nothing about now.
    live = with_pacing(settings_of(runtime.given), options).live
    settings = start.settings.model_copy(update={"live": live, "control": "auto"})
    source = SourceNode(runtime, options, settings, start.timing, "accumulator")
    for warning in (*bag.warnings, *[EMBEDDED_NOTICE] * (start.simulator.name == "embedded")):
        log.warning(warning)
    if not (outlet := source.outlet).ready():
        return 0
    outlet.start(start := start.model_copy(update={"run": outlet.run, "settings": settings}))
    # A replay has no warm-up during which subscribers could find it.
    found_by = runtime.now_s() + _DISCOVERY_S
    while runtime.now_s() < found_by and not runtime.interrupted:
        runtime.step()
    Player(bag, namespace, start, outlet).run()
    return 0


if __name__ == "__main__":
    run_node("replay", _work, sends_sweeps=True)
