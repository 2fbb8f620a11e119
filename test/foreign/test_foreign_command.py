import itertools
import json
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pykitti
import pytest
from foreign_bags import Recording, packed, xyz
from foreign_room import EPOCH_NS, SWEEP_NS, Converted, add_camera, add_sweep, drive, sweep
from kiss_icp.datasets.kitti import KITTIOdometryDataset

from kitti_carla_ros.bags.reading import open_bag
from kitti_carla_ros.cli.main import main
from kitti_carla_ros.convert import plan_conversion
from kitti_carla_ros.datasets.options import Export
from kitti_carla_ros.foreign.cameras.stream import ImageStream
from kitti_carla_ros.foreign.options import ImportOptions
from kitti_carla_ros.foreign.source import open_foreign
from kitti_carla_ros.recorded.records import Simulator, StartRecord
from kitti_carla_ros.recorded.topics import data_topics
from kitti_carla_ros.settings.drive import Settings


@pytest.fixture
def convert(tmp_path, capsys):
    def run(bag, *flags):
        path = bag.write_mcap(tmp_path / "in.mcap")
        status = main(["convert", str(path), "--out", str(tmp_path / "out"), *flags])
        return status, "".join(capsys.readouterr())

    return run


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def test_the_plan_and_the_summary_are_printed(convert, tmp_path):
    status, text = convert(
        add_camera(drive(), [0, 2]), "--layouts", "odometry,raw", "--sequence", "07"
    )
    assert status == 0
    for words in (
        "LiDAR: '/points'",
        "'t' in ns",
        "left camera: '/left/image_raw'",
        "poses: '/odom'",
        "2 frame(s)",
        "1  no image",
    ):
        assert words in text
    assert (tmp_path / "out/odometry/poses/07.txt").exists() and (tmp_path / "out/raw").is_dir()


def test_a_dry_run_describes_the_bag_and_writes_nothing(convert, tmp_path):
    status, text = convert(drive(), "--dry-run")
    assert status == 0 and "3  /points  sensor_msgs/msg/PointCloud2" in text and "mid-sweep" in text
    assert not (tmp_path / "out").exists()


def test_several_clouds_are_listed_with_the_flag(convert):
    bag = drive()
    add_sweep(bag, 0, topic="/rear/points")
    status, text = convert(bag)
    assert status == 1 and "'/points', '/rear/points'" in text and "--lidar-topic" in text
    assert "Did you mean '/rear/points'?" in convert(bag, "--lidar-topic", "/rear/pionts")[1]
    assert convert(bag, "--lidar-topic", "rear/points")[0] == 0


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--layouts", "odometri"], "Did you mean odometry?"),
        (["--time-unit", "days"], "'s', 'ms', 'us' or 'ns'"),
        (["--val-share", "2"], "val_share"),
        (["--rig", "absent.yaml"], "cannot read absent.yaml"),
        (["--right-topic", "/a"], "needs --left-topic"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(flags, said, convert, tmp_path):
    status, text = convert(drive(1), *flags)
    assert status == 1 and said in text and not (tmp_path / "out").exists()


def test_our_own_recording_keeps_its_options_and_refuses_foreign_ones(convert, tmp_path):
    settings = Settings(layouts=("raw",), sequence=4, skewed_scans=True)
    simulator = Simulator("carla", "0.9.16", "Town01")
    start = StartRecord(
        run="a", settings=settings, rig=settings.rig, simulator=simulator, warnings=[]
    )
    bag = Recording()
    bag.add("/kitti/recording", 1, bag.make("std_msgs/String", start.model_dump_json()))
    for topic, spec in data_topics(settings.rig, settings.timing).items():
        bag.messages.append((f"/kitti/{topic}", spec.msgtype, 2, b""))
    status, text = convert(bag, "--lidar-topic", "/kitti/velodyne/slices", "--rectified")
    assert status == 1 and "drop --lidar-topic, --rectified" in text
    assert "layouts: raw" in convert(bag, "--dry-run")[1]
    _, export = plan_conversion(open_bag(tmp_path / "in.mcap"), {"sequence": 9}, {})
    assert export == Export(layouts=("raw",), sequence=9, skewed_scans=True)


def test_a_recording_without_slices_converts_from_its_sweeps(convert, tmp_path):
    simulator = Simulator("carla", "0.9.16", "Town01")
    start = StartRecord(
        run="a", settings=Settings(), rig=Settings().rig, simulator=simulator, warnings=[]
    )
    bag = drive()
    bag.add("/kitti/recording", 1, bag.make("std_msgs/String", start.model_dump_json()))
    status, text = convert(bag)
    assert status == 1 and "--lidar-topic /kitti/velodyne/points_raw" in text
    assert convert(bag, "--lidar-topic", "/points")[0] == 0
    assert len(list(tmp_path.glob("out/odometry/sequences/00/velodyne/*.bin"))) == 3


def test_a_folder_in_use_is_left_alone(convert, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/thesis.tex").write_text("mine")
    assert convert(drive(1))[0] == 1
    assert list(contents(tmp_path / "out").values()) == [b"mine"]


def test_names_from_a_bag_stay_text(convert, tmp_path):
    name, bag = "/../../x\x1b[2J\n<b>$(y)", Recording()
    add_sweep(bag, 0, topic=name, frame=name)
    texts = [convert(bag, "--dry-run")[1], convert(bag, "--layouts", "odometry,raw,kitti_carla")[1]]
    assert all("\x1b" not in text and "x\\x1b[2J\\n<b>" in text for text in texts)
    assert sorted(p.name for p in tmp_path.iterdir()) == ["in.mcap", "out"]
    assert not [path for path in contents(tmp_path / "out") if "<b>" in str(path)]


def test_a_lidar_only_bag_loads_in_pykitti_and_kiss_icp(tmp_path):
    root = Converted(drive(), tmp_path).root / "odometry"
    sequence = pykitti.odometry(str(root), "00")
    assert len(sequence.poses) == len(sequence.timestamps) == 3
    assert sequence.get_velo(2).shape == (800, 4)
    dataset = KITTIOdometryDataset(root, "00")
    assert len(dataset) == 3 and len(dataset[2][0]) == 800
    assert np.linalg.norm(dataset.gt_poses[2][:3, 3]) == pytest.approx(2, abs=0.05)


def test_an_interrupted_conversion_looks_unfinished_and_resumes(convert, tmp_path, monkeypatch):
    bag, pixels = add_camera(drive()), ImageStream.pixels

    def interrupted(stream, shot):
        if shot.stamp_ns > EPOCH_NS + 2 * SWEEP_NS and (tmp_path / "out").exists():
            raise KeyboardInterrupt
        return pixels(stream, shot)

    whole = Converted(bag, tmp_path / "whole").root / "odometry"
    with monkeypatch.context() as patch:
        patch.setattr(ImageStream, "pixels", interrupted)
        assert convert(bag)[0] == 130
    assert json.loads((tmp_path / "out/manifest.json").read_text())["status"] == "unfinished"
    assert convert(bag)[0] == 0
    assert contents(tmp_path / "out/odometry") == contents(whole)


def test_memory_does_not_grow_with_the_bag(tmp_path):
    points, peaks = packed(xyz(sweep(0, 2000)[0])), []
    for count in (20, 200):
        bag = Recording()
        for index in range(count):
            bag.cloud(EPOCH_NS + index * SWEEP_NS, points)
        path = bag.write_mcap(tmp_path / "in.mcap", chunk_size=1)
        open_foreign(open_bag(path), ImportOptions())  # so that what is cached once does not count
        tracemalloc.start()
        assert sum(1 for _ in open_foreign(open_bag(path), ImportOptions()).frames) == count
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]


def test_progress_is_logged_with_the_time_left_where_there_is_no_terminal(
    convert, caplog, monkeypatch
):
    ticks = itertools.count(step=6)
    monkeypatch.setattr(
        "kitti_carla_ros.system.progress.time", SimpleNamespace(monotonic=ticks.__next__)
    )
    assert convert(drive(5))[0] == 0
    assert [line for line in caplog.messages if line.startswith("converting")] == [
        "converting: 2 of 5 frames, 00:18 left",
        "converting: 4 of 5 frames, 00:06 left",
    ]
