"""What the stock recipes of OpenPCDet and mmdetection3d assume of a nuScenes dataset."""

from collections.abc import Collection, Mapping

from kitti_carla_ros.core.rig import Rig

_CAMERAS = [f"CAM_{way}{side}" for way in ("FRONT", "BACK") for side in ("", "_LEFT", "_RIGHT")]
_IMAGE_SIZE_WH = (1600, 900)
_AHEAD = 0.7  # the cosine of the widest angle between a front camera's axis and the vehicle's
# Each class of the detection benchmark, and how its categories' names begin.
_CLASSES = {
    "car": "vehicle.car",
    "truck": "vehicle.truck",
    "construction_vehicle": "vehicle.construction",
    "bus": "vehicle.bus",
    "trailer": "vehicle.trailer",
    "barrier": "movable_object.barrier",
    "motorcycle": "vehicle.motorcycle",
    "bicycle": "vehicle.bicycle",
    "pedestrian": "human.pedestrian",
    "traffic_cone": "movable_object.trafficcone",
}


def front_camera(rig: Rig) -> str | None:
    """The camera to call CAM_FRONT: `front`; or one that looks ahead, KITTI's left one first."""
    if named := [name for name in rig.cameras if name.lower() == "front"]:
        return named[0]
    names = [name for name in (*rig.kitti.cameras.values(), *rig.cameras) if name in rig.cameras]
    names = [name for name in names if f"CAM_{name.upper()}" not in _CAMERAS]
    return next((n for n in names if rig.T_base_optical(rig.cameras[n])[0, 2] > _AHEAD), None)


def camera_remarks(sizes_wh: Mapping[str, tuple[int, int]]) -> list[str]:
    """What stops or misleads the recipes, given each camera channel's image size."""
    if lacking := [name for name in _CAMERAS if name not in sizes_wh]:
        stopped = "OpenPCDet's and mmdetection3d's" if "CAM_FRONT" in lacking else "mmdetection3d's"
        return [
            f"nuscenes: there is no {', '.join(lacking)}, which stops {stopped} data preparation. "
            "config/rigs/nuscenes.yaml has all six cameras."
        ]
    if any(sizes_wh[name] != _IMAGE_SIZE_WH for name in _CAMERAS):
        return ["nuscenes: mmdetection3d cuts 2D boxes at 1600 x 900, which these images are not."]
    return []


def class_remarks(categories: Collection[str]) -> list[str]:
    """The same, given the categories that have a box in train."""
    absent = [
        n for n, start in _CLASSES.items() if not any(c.startswith(start) for c in categories)
    ]
    return [
        f"nuscenes: train has no {', '.join(absent)}. Class balancing and object pasting fail on "
        "an absent class, and mAP counts it as 0; see docs/other-detectors.md."
    ] * bool(absent)
