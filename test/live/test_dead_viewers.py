import os
import sys
import time
from pathlib import Path

from drives import Run, kitti_digests, start_recording
from live_graph import FRAMES, RIG_DRIVE, eventually, stamp_ms

from kitti_carla_ros.ros.runtime import transient_local_qos

HERE = Path(__file__).parent


def viewer(log, fate):
    path = os.pathsep.join([str(HERE.parent), os.environ.get("PYTHONPATH", "")])
    return Run(
        log, HERE / "frozen_viewer.py", fate, command=[sys.executable], env={"PYTHONPATH": path}
    )


def test_frozen_and_killed_viewers_change_no_file_and_block_nothing(rig_drive, tmp_path, graph):
    slices = graph.collect(
        "sensor_msgs/PointCloud2", "/kitti/velodyne/slices", transient_local_qos(100 * FRAMES)
    )
    out = tmp_path / "drive"
    with (
        viewer(tmp_path / "frozen", "SIGSTOP") as frozen,
        viewer(tmp_path / "killed", "SIGKILL") as killed,
        start_recording(out, RIG_DRIVE, "--real-time-factor", 0.5) as run,
    ):
        graph.call("/kitti/pause")
        while not ("struck" in frozen.output and "struck" in killed.output):
            assert len(slices) < 100 * (FRAMES - 5), "no drive is left to disturb"
            graph.call("/kitti/step")
            time.sleep(1)
        graph.call("/kitti/resume")
        assert run.wait() == 0, run.output
    assert kitti_digests(out) == kitti_digests(rig_drive)
    eventually(lambda: len(slices) >= 100 * FRAMES)
    assert [stamp_ms(cloud) for cloud in slices] == list(range(1000, 1000 + 100 * FRAMES))
