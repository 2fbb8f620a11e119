"""The bridge: ticks CARLA and publishes what its sensors see."""

from kitti_carla_ros.pipeline.drive import Drive
from kitti_carla_ros.ros.runtime import Runtime, run_node
from kitti_carla_ros.ros.source import SourceNode
from kitti_carla_ros.settings.arguments import settings_of, with_pacing


def _work(runtime: Runtime) -> int:
    options = runtime.options("run", "consumers", "endless", "estimate", "lockstep")
    settings = with_pacing(settings_of(runtime.given), options)
    source = SourceNode(runtime, options, settings, settings.timing, "accumulator,recorder")
    endless = options.endless and "frames" not in runtime.given
    drive = Drive(settings, source.outlet, endless=endless)
    source.sweeps_lacking_images = lambda: drive.sweeps_lacking_images
    drive.run()
    return 0


if __name__ == "__main__":
    run_node("bridge", _work, sends_sweeps=True)
