"""A viewer that freezes or is killed is left behind, and nobody else misses a message."""

import signal
from collections import Counter
from pathlib import Path

import numpy as np
from drives import Run, kitti_digests, small, start_recording, write_settings
from frozen_viewer import FATES, viewer, was_struck
from live_graph import FRAMES, RIG_DRIVE, eventually, stamp_ms

from kitti_carla_ros.bags.reading import open_bag
from kitti_carla_ros.nodes.runtime import kept

LEFT_BEHIND = "the drive goes on without it"
SLICES = "sensor_msgs/PointCloud2", "/kitti/velodyne/slices"
# Fast DDS takes 2 s to find a viewer dead, and the bridge 4.5 s more to be sure of two.
PACE = "--real-time-factor", 0.2


def data_of(drive):
    """How often each message is in the bag, but for the records that name the run."""
    bag = open_bag(drive / "bag")
    names = [name for name in bag.topics if not name.endswith("/recording")]
    return Counter((name, hash(bytes(data))) for name, _, data in bag.messages(names))


def large_segments():
    return {path for path in Path("/dev/shm").glob("fast*") if path.stat().st_size > 32 << 20}


def test_frozen_and_killed_viewers_change_no_file_and_no_stream(rig_drive, tmp_path, graph):
    slices = graph.collect(*SLICES, kept(500))
    transforms = graph.collect("tf2_msgs/TFMessage", "/tf", 500)
    segments, out = large_segments(), tmp_path / "drive"
    with (
        viewer(FATES["frozen"]) as frozen,
        viewer(FATES["killed"]) as killed,
        start_recording(out, RIG_DRIVE, *PACE) as run,
    ):
        assert run.wait() == 0 and LEFT_BEHIND in run.output, run.output
        assert was_struck(frozen) and was_struck(killed)
    assert kitti_digests(out) == kitti_digests(rig_drive)
    assert data_of(out) == data_of(rig_drive)
    assert large_segments() <= segments
    eventually(lambda: len(slices) >= 10 * FRAMES)
    assert [stamp_ms(cloud) for cloud in slices] == list(range(1000, 1000 + 100 * FRAMES, 10))
    stamps_ms = [stamp_ms(message.transforms[0]) for message in transforms]
    assert stamps_ms[0] < 1500 and stamps_ms[-1] > 3800 and set(np.diff(stamps_ms)) == {10}


def test_a_viewer_that_thaws_is_served_again(tmp_path):
    config = write_settings(tmp_path / "settings.yaml", small())
    with (
        viewer(FATES["frozen"]) as frozen,
        Run(tmp_path / "log", "stream", "--config", config, "--real-time-factor", 0.5) as run,
    ):
        run.until(lambda: LEFT_BEHIND in run.output)
        frozen.send_signal(signal.SIGCONT)
        run.until(lambda: frozen.poll() is not None)
        assert frozen.returncode == 0
        run.ctrl_c()
        assert run.wait() == 0 and not run.strays(), run.output
