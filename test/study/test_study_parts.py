"""The estimators' settings and processes, and a study's arithmetic."""

import csv
import os
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.estimators.choice import parse_estimators
from kitti_carla_ros.estimators.process import EstimatorProcess
from kitti_carla_ros.metrics.odometry import lost_at
from kitti_carla_ros.metrics.odometry_table import Row, table, unscored
from kitti_carla_ros.study.report import write_report
from kitti_carla_ros.study.runs import Result
from kitti_carla_ros.study.trials import Trial

pytest.importorskip("kiss_icp")
pytest.importorskip("rko_lio")


def test_the_estimators_own_files_are_read_and_keys_go_over_them(tmp_path, monkeypatch):
    from kiss_icp.config.parser import write_config
    from rko_lio.config import PipelineConfig

    monkeypatch.chdir(tmp_path)
    write_config(filename="kiss.yaml")
    Path("rko.yaml").write_text(str(PipelineConfig().to_dict()).replace("None", "null"))
    Path("flat.yaml").write_text("deskew: false\nvoxel_size: 0.25")
    typed = ["kiss-icp:kiss.yaml:data.max_range=50,rko-lio:rko.yaml", "rko-lio:flat.yaml:name=x"]
    kiss, rko, flat = parse_estimators(typed, None)
    assert (kiss.name, kiss.deskew) == ("kiss-icp kiss data.max_range=50", "own")
    assert kiss.settings["mapping"]["voxel_size"] == 0.5
    assert kiss.settings["registration"]["max_num_threads"] == rko.settings["max_num_threads"] == 1
    assert (flat.name, flat.deskew, flat.settings["voxel_size"]) == ("x", "none", 0.25)
    modes = parse_estimators(["kiss-icp:kiss.yaml,rko-lio:deskew=exact"], "none")
    assert [estimator.deskew for estimator in modes] == ["none", "exact"]


@pytest.mark.parametrize(
    ("word", "file", "message"),
    [
        ("kiss-ipc", "", "Did you mean kiss-icp"),
        ("kiss-icp:voxel_size=1", "", "Did you mean mapping.voxel_size"),
        ("kiss-icp:FILE", "data: {max_rang: 5}", "Did you mean data.max_range"),
        ("kiss-icp:data.min_range=200", "", "less than max_range"),
        ("kiss-icp:data.deskew=false:deskew=own", "", "leave one out"),
        ("kiss-icp:deskew=yes", "", "own, exact, none"),
        ("kiss-icp:absent.yaml", "", "cannot read absent.yaml"),
        ("rko-lio:voxel_size=0", "", "more than 0"),
        ("rko-lio:voxel_size=nan", "", "must be a number"),
        ("rko-lio:max_iterations=1.5", "", "a whole number"),
        ("rko-lio:FILE", "extrinsic_imu2base_quat_xyzw_xyz: [0, 0, 0, 1, 0, 0, 0]", "from the bag"),
    ],
)
def test_bad_settings_are_refused(tmp_path, word, file, message):
    (tmp_path / "own.yaml").write_text(file)
    with pytest.raises(KittiCarlaError, match=message):
        parse_estimators([word.replace("FILE", str(tmp_path / "own.yaml"))], None)


def test_an_estimator_that_aborts_ends_only_its_own_process(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # for its core dump
    with closing(EstimatorProcess(os.abort, tmp_path / "log")) as process:
        process.submit(0, np.zeros(3))
        assert process.answer() == "its process ended with SIGABRT"


def along_x(x_m):
    poses = np.tile(np.eye(4), (len(x_m), 1, 1))
    poses[:, 0, 3] = x_m
    return poses


def test_track_is_lost_by_a_gross_error_and_not_by_drift():
    stamps_ns, x_m = np.arange(100) * 10**8, np.arange(100.0)
    assert lost_at(stamps_ns, along_x(x_m), along_x(1.15 * x_m)) is None
    # It stands still from pose 50, and the second that ends at pose 53 is 3 m short.
    assert lost_at(stamps_ns, along_x(x_m), along_x(x_m.clip(max=50))) == 43
    kept = np.r_[0:20, 70:100]  # 51 m without a pose, of which a fifth may be missed
    for missed_m, lost in ((9, False), (13, True)):
        estimate = along_x((x_m - missed_m * (x_m > 50))[kept])
        assert (lost_at(stamps_ns[kept], along_x(x_m[kept]), estimate) is not None) == lost


def row(name, poses, drift, ate_m, mark="", condition=""):
    figures = {"poses": poses, "translation_percent": drift, "ate_m": ate_m, "rpe_m": 0.1}
    figures |= {"rotation_deg_per_100m": drift, "rpe_deg": 0.1, "partial": False}
    return Row(name, unscored(name).figures | figures, mark, 10**8, condition)


def test_drives_are_pooled_by_their_segments_and_poses(tmp_path):
    runs = [
        (row("a", 100, 1.0, 3.0), 10),
        (row("a", 300, 2.0, 1.0, "lost"), 30),
        (unscored("a"), 0),
    ]
    results = [
        Result(Trial("fog", tmp_path, drive={"sequence": n}), own, "own", True, segments, [])
        for n, (own, segments) in enumerate(runs)
    ]
    assert "a (1 of 3 drives marked)" in write_report(tmp_path, results, [])
    (pooled,) = csv.DictReader((tmp_path / "table.csv").read_text().splitlines())
    assert float(pooled["translation_percent"]) == pytest.approx((10 * 1 + 30 * 2) / 40)
    assert float(pooled["ate_m"]) == pytest.approx(((100 * 9 + 300 * 1) / 400) ** 0.5)


def test_the_best_whole_run_of_each_condition_is_bold():
    clear = [row("a", 9, 2.5, 2.5, "", "clear"), row("b", 9, 2.1, 2.1, "", "clear")]
    fog = [
        row(n, 9, x, x, "lost" * (n == "b"), "fog") for n, x in {"a": 2.7, "b": 2, "c": 2.9}.items()
    ]
    lines = table(clear + fog, "latex").splitlines()
    assert [x.split(" & ")[:2] for x in lines if "bf{2." in x] == [["clear", "b"], ["fog", "a"]]
