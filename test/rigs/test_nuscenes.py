"""The nuScenes layout, read by the unmodified devkit."""

import json
from pathlib import Path

import numpy as np
import pytest
from in_process import record_here

from kitti_carla_ros import convert_bag
from kitti_carla_ros.datasets.layout import DrivePart
from kitti_carla_ros.datasets.layouts import layout_named
from kitti_carla_ros.system.yaml_models import read_yaml

pytest.importorskip("nuscenes")
from nuscenes import NuScenes
from nuscenes.eval.detection.config import config_factory
from nuscenes.eval.detection.evaluate import DetectionEval
from nuscenes.eval.detection.utils import category_to_detection_name
from nuscenes.utils import splits
from nuscenes.utils.data_classes import LidarPointCloud
from nuscenes.utils.geometry_utils import points_in_box


@pytest.fixture(scope="module")
def drive(tmp_path_factory):
    settings = read_yaml(Path(__file__).parents[2] / "config/rigs/nuscenes.yaml")
    for camera in (sensor for sensor in settings["sensors"].values() if "fx" in sensor):
        camera.update(width=320, height=180, fx=camera["fx"] / 5)
    settings |= {"carla": "embedded", "frames": 48, "object_stride": 5, "val_share": 0.4}
    settings |= {"simulation": {"step_s": 0.01}, "vehicles": 80, "pedestrians": 150}
    return record_here(tmp_path_factory.mktemp("nuscenes") / "out", settings)


@pytest.fixture(scope="module")
def nusc(drive):
    return NuScenes("v1.0-trainval", str(drive / "nuscenes"), verbose=False)


def test_every_sensor_has_key_frames_and_sweeps(nusc):
    assert [scene["nbr_samples"] for scene in nusc.scene] == [6, 4]
    assert nusc.scene[0]["name"] in splits.train and nusc.scene[1]["name"] in splits.val
    cameras = {f"CAM_{way}{side}" for way in ("FRONT", "BACK") for side in ("", "_LEFT", "_RIGHT")}
    assert all(sample["data"].keys() == {"LIDAR_TOP", *cameras} for sample in nusc.sample)
    assert len(nusc.sample_data) == 7 * 48
    assert all(Path(nusc.dataroot, data["filename"]).is_file() for data in nusc.sample_data)


def test_boxes_stand_all_round_and_hold_their_points_and_labels(nusc):
    token = nusc.sample[-1]["data"]["LIDAR_TOP"]
    path, boxes, _ = nusc.get_sample_data(token)
    points = LidarPointCloud.from_file(path).points[:3]
    labels = np.fromfile(Path(nusc.dataroot, nusc.get("lidarseg", token)["filename"]), np.uint8)
    assert {tuple(np.sign(box.center[:2])) for box in boxes} == {(1, 1), (1, -1), (-1, 1), (-1, -1)}
    agreeing = []
    for box in boxes:
        inside = points_in_box(box, points)
        assert abs(inside.sum() - nusc.get("sample_annotation", box.token)["num_lidar_pts"]) <= 1
        off_the_ground = inside & (points[2] > box.bottom_corners()[2].max() + 0.05)
        agreeing += list(labels[off_the_ground] == nusc.lidarseg_name2idx_mapping[box.name])
    assert np.mean(agreeing) > 0.98


def test_sweeps_pile_up_on_the_same_ground(nusc):
    cloud, lags = LidarPointCloud.from_file_multisweep(
        nusc, nusc.sample[-1], "LIDAR_TOP", "LIDAR_TOP", nsweeps=10
    )
    assert np.ptp(lags) == pytest.approx(0.45)
    ahead = (np.abs(cloud.points[0]) < 0.8) & (np.abs(cloud.points[1] - 6) < 0.5)
    assert ahead.sum() > 100 and np.ptp(cloud.points[2, ahead]) < 0.03


def test_tracks_give_velocities_that_suit_their_attributes(nusc):
    speeds = {}
    for box in nusc.sample_annotation:
        name = nusc.get("attribute", box["attribute_tokens"][0])["name"]
        speeds.setdefault(name, []).append(np.linalg.norm(nusc.box_velocity(box["token"])))
    assert np.nanmax(speeds["vehicle.parked"]) < 1e-6
    assert 0.9 < np.nanmedian(speeds["pedestrian.moving"]) < 1.7


def test_the_devkit_draws_a_sample_on_the_road(nusc, tmp_path):
    import matplotlib

    matplotlib.use("agg")
    for channel in ("LIDAR_TOP", "CAM_BACK"):
        nusc.render_sample_data(
            nusc.sample[2]["data"][channel],
            underlay_map=np.__version__ < "2",  # the devkit's own code for that needs NumPy 1
            show_lidarseg=channel == "LIDAR_TOP",
            out_path=str(tmp_path / f"{channel}.png"),
            verbose=False,
        )
        assert (tmp_path / f"{channel}.png").stat().st_size > 50_000
    mask, (x, y, _) = nusc.map[0]["mask"], nusc.ego_pose[47]["translation"]
    ring = 5 * np.exp(1j * np.linspace(0, 6.28, 50))
    assert mask.is_on_mask(x + ring.real, y + ring.imag).mean() > 0.6 > (mask.mask() > 0).mean()


@pytest.mark.parametrize("split", ["val", "kitti_carla_all"])
def test_our_own_boxes_get_a_perfect_ap(nusc, tmp_path, split):
    names = splits.get_scenes_of_split(split, nusc)
    results = {}
    for sample in (s for s in nusc.sample if nusc.get("scene", s["scene_token"])["name"] in names):
        results[sample["token"]] = [
            {key: box[key] for key in ("sample_token", "translation", "size", "rotation")}
            | {"detection_name": category_to_detection_name(box["category_name"])}
            | {"velocity": [0, 0], "detection_score": 0.9, "attribute_name": ""}
            for box in (nusc.get("sample_annotation", token) for token in sample["anns"])
        ]
    (tmp_path / "results.json").write_text(json.dumps({"meta": {}, "results": results}))
    config = config_factory("detection_cvpr_2019")
    scoring = DetectionEval(
        nusc, config, str(tmp_path / "results.json"), split, str(tmp_path), False
    )
    present = {box.detection_name for box in scoring.gt_boxes.all}
    aps = scoring.evaluate()[0].mean_dist_aps
    assert {"car", "pedestrian"} <= present
    assert [aps[name] for name in present] == pytest.approx([1.0] * len(present))


def test_a_campaigns_drives_merge_into_one_dataset(drive, tmp_path):
    parts = []
    for sequence, split in enumerate(("val", "train", "val")):
        convert_bag(drive / "bag", tmp_path / str(sequence), sequence=sequence, val_share=0)
        parts.append(DrivePart(tmp_path / f"{sequence}/nuscenes", split, {}))
    for _ in range(2):  # as after an interruption
        layout_named("nuscenes").merge(tmp_path / "all", parts)
    merged = NuScenes("v1.0-trainval", str(tmp_path / "all"), verbose=False)
    assert [scene["name"] in splits.val for scene in merged.scene] == [True, False, True]
    assert len({sample["timestamp"] for sample in merged.sample}) == 30
    assert len(merged.sensor) == 7 and len(merged.lidarseg) == 30
