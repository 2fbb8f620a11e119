"""Becomes RViz, with displays for the run's own sensors and topic names."""

import os

from kitti_carla_ros.pipeline.backpressure import expected_rig
from kitti_carla_ros.ros.runtime import Runtime, run_node
from kitti_carla_ros.ros.rviz import require_rviz, rviz_arguments


def _work(runtime: Runtime) -> int:
    options = runtime.options("run", "rviz_file")
    require_rviz()
    rig = expected_rig(runtime, options.run)
    if not runtime.interrupted:
        arguments = rviz_arguments(options.rviz_file, rig, runtime.resolve)
        runtime.close()
        os.execvp("rviz2", ["rviz2", *arguments])
    return 0


if __name__ == "__main__":
    run_node("rviz", _work, batch=False)
