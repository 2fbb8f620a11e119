"""Settings that fit OpenPCDet's and mmdetection3d's KITTI models to a dataset's rig.

Each file inherits from the toolbox's own, and changes what it measures here or what would not run.
"""

import io
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from ruamel.yaml import YAML

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.datasets.kitti.folders import read_split
from kitti_carla_ros.detection.encoding import CLASSES
from kitti_carla_ros.detection.samples import find_samples, find_splits

TOOLBOXES = ("openpcdet", "mmdet3d")
# Both toolboxes' voxel networks are built for this volume, so it may move but not grow.
_X_M, _Y_M, _HEIGHT_M, _BELOW_ROAD_M = (0, 70.4), (-40, 40), 4, 1.3
_ANCHOR_IOUS = {"Car": (0.6, 0.45), "Pedestrian": (0.5, 0.35), "Cyclist": (0.5, 0.35)}


@dataclass(frozen=True)
class Measurements:
    road_z_m: float  # in the LiDAR's frame
    sizes_lwh: dict[str, list[float]]
    image_size_wh: tuple[int, int]
    has_planes: bool

    @property
    def range_m(self) -> list[float]:
        # Eighths are exact in binary. mmdetection3d truncates height / voxel size, and would
        # lose the top layer of voxels if the height came out as 3.9999999999999996.
        low = round((self.road_z_m - _BELOW_ROAD_M) * 8) / 8
        return [_X_M[0], _Y_M[0], low, _X_M[1], _Y_M[1], low + _HEIGHT_M]


def toolbox_files(toolbox: str, dataset: Path) -> dict[str, str]:
    """The text of each file, by its name."""
    found = measure(dataset)
    if toolbox == "mmdet3d":
        _require_every_split(dataset)
        return {"mvxnet_kitti_carla.py": _mvxnet(found)}
    return {
        "pointrcnn_kitti_carla.yaml": _yaml(_pointrcnn(found)),
        "pv_rcnn_kitti_carla.yaml": _yaml(_pv_rcnn(found)),
    }


def _require_every_split(dataset: Path) -> None:
    """mmdetection3d's create_data.py ends in an UnboundLocalError on an empty split."""
    lists = find_samples(dataset)[0].reader.folder.parent / "ImageSets"
    cures = {
        "val": "Record a longer drive or a campaign, or move some samples there from train.txt",
        "test": "Copy one sample's calib, image_2 and velodyne files to testing, and list it there",
    }
    for split, cure in cures.items():
        if (path := lists / f"{split}.txt").exists() and not read_split(path):
            raise KittiCarlaError(f"{path} is empty, which stops mmdetection3d. {cure}.")


def measure(dataset: Path) -> Measurements:
    """Measures the classes' sizes on the training split's labels."""
    samples, _ = find_splits([dataset])
    boxes: dict[str, list[Any]] = {name: [] for name in CLASSES}
    for sample in samples:
        for label in sample.labels:
            if label.type in boxes:
                boxes[label.type].append(label.box_lidar(sample.calibration))
    if absent := [name for name in CLASSES if not boxes[name]]:
        raise KittiCarlaError(
            f"the training split of {dataset} has no {' and no '.join(absent)}, and these models "
            "need all three classes; record more frames, or with more traffic."
        )
    every = np.concatenate(list(boxes.values()))
    return Measurements(
        round(float(np.median(every[:, 2] - every[:, 5] / 2)), 2),
        {name: np.mean(rows, axis=0)[3:6].round(2).tolist() for name, rows in boxes.items()},
        samples[0].image_size_wh,
        bool(samples[0].reader.files["planes"]),
    )


def _openpcdet(model: str, found: Measurements, data: dict[str, Any]) -> dict[str, Any]:
    # OpenPCDet does not follow a base file's own base, so the dataset's is named again.
    data_config = {
        "_BASE_CONFIG_": "cfgs/dataset_configs/kitti_dataset.yaml",
        "POINT_CLOUD_RANGE": found.range_m,
        **data,
    }
    if not found.has_planes:
        data_config["DATA_AUGMENTOR"] = {"DISABLE_AUG_LIST": ["gt_sampling"]}
    return {"_BASE_CONFIG_": f"cfgs/kitti_models/{model}.yaml", "DATA_CONFIG": data_config}


def _pointrcnn(found: Measurements) -> dict[str, Any]:
    steps = [
        {"NAME": "mask_points_and_boxes_outside_range", "REMOVE_OUTSIDE_BOXES": True},
        {"NAME": "sample_points", "NUM_POINTS": {"train": 16384, "test": 16384}},
        {"NAME": "shuffle_points", "SHUFFLE_ENABLED": {"train": True, "test": False}},
    ]
    coder = {"BOX_CODER_CONFIG": {"mean_size": [found.sizes_lwh[name] for name in CLASSES]}}
    # The targets of OpenPCDet's pointrcnn_iou.yaml. Those of pointrcnn.yaml include -1, which
    # PyTorch's binary cross entropy now refuses.
    scores = {"CLS_SCORE_TYPE": "roi_iou", "CLS_FG_THRESH": 0.7, "CLS_BG_THRESH": 0.25}
    model = {"POINT_HEAD": {"TARGET_CONFIG": coder}, "ROI_HEAD": {"TARGET_CONFIG": scores}}
    return _openpcdet("pointrcnn", found, {"DATA_PROCESSOR": steps}) | {"MODEL": model}


def _pv_rcnn(found: Measurements) -> dict[str, Any]:
    anchors = [
        {
            "class_name": name,
            "anchor_sizes": [found.sizes_lwh[name]],
            "anchor_rotations": [0, 1.57],
            "anchor_bottom_heights": [found.road_z_m],
            "align_center": False,
            "feature_map_stride": 8,
            "matched_threshold": matched,
            "unmatched_threshold": unmatched,
        }
        for name, (matched, unmatched) in _ANCHOR_IOUS.items()
    ]
    model = {"DENSE_HEAD": {"ANCHOR_GENERATOR_CONFIG": anchors}}
    return _openpcdet("pv_rcnn", found, {}) | {"MODEL": model}


def _yaml(values: dict[str, Any]) -> str:
    text = io.StringIO()
    YAML(typ="safe", pure=True).dump(values, text)
    return (
        "# From `kitti-carla export`, for OpenPCDet's tools/cfgs/kitti_models.\n" + text.getvalue()
    )


def _mvxnet(found: Measurements) -> str:
    width, height = found.image_size_wh
    anchor_plane = [_X_M[0], _Y_M[0], found.road_z_m, _X_M[1], _Y_M[1], found.road_z_m]
    scales = [(width // 2, height // 2), (width * 5 // 4, height * 5 // 4)]
    return f"""\
# From `kitti-carla export`, for mmdetection3d's configs/mvxnet.
_base_ = ["./mvxnet_fpn_dv_second_secfpn_8xb2-80e_kitti-3d-3class.py"]

point_cloud_range = {found.range_m}
model = dict(
    data_preprocessor=dict(voxel_layer=dict(point_cloud_range=point_cloud_range)),
    pts_voxel_encoder=dict(point_cloud_range=point_cloud_range),
    pts_bbox_head=dict(
        anchor_generator=dict(
            ranges={[anchor_plane] * 3},
            sizes={[found.sizes_lwh[name] for name in ("Pedestrian", "Cyclist", "Car")]},
        )
    ),
)


def fit(pipeline):
    for step in pipeline:
        if "point_cloud_range" in step:
            step["point_cloud_range"] = point_cloud_range
        if step["type"] == "RandomResize":
            step["scale"] = {scales}
        if "img_scale" in step:
            step["img_scale"] = {found.image_size_wh}
        fit(step.get("transforms", []))


fit(_base_.train_dataloader.dataset.dataset.pipeline)
fit(_base_.val_dataloader.dataset.pipeline)
fit(_base_.test_dataloader.dataset.pipeline)

val_evaluator = dict(pcd_limit_range=point_cloud_range)
test_evaluator = dict(pcd_limit_range=point_cloud_range, submission_prefix="results/mvxnet")
"""
