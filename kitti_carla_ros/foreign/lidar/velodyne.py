"""Sets up velodyne-decoder: tells the model from the packets, and reads the unit's calibration."""

import json
import math
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import velodyne_decoder as vd

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.foreign.options import ImportOptions
from kitti_carla_ros.system.limited import read_limited
from kitti_carla_ros.system.yaml_models import MAX_FILE_BYTES, read_yaml

PROBED_PACKETS = 13_000  # in which an HDL-64E sends its calibration three times
# By their names in --velodyne-model: the decoder's name, the packets' last byte, and the lasers.
_MODELS = {
    "VLP-16": ("VLP16", 0x22, 16),
    "Puck-Hi-Res": ("PuckHiRes", 0x24, 16),
    "HDL-32E": ("HDL32E", 0x21, 32),
    "VLP-32A": ("VLP32A", 0x23, 32),
    "VLP-32B": ("VLP32B", 0x23, 32),
    "VLP-32C": ("VLP32C", 0x28, 32),
    "HDL-64E-S1": ("HDL64E_S1", None, 64),
    "HDL-64E-S2": ("HDL64E_S2", None, 64),
    "HDL-64E-S3": ("HDL64E_S3", None, 64),
    "VLS-128": ("VLS128", 0xA1, 128),
}
_PACKET = np.dtype(
    [
        ("blocks", [("bank", "<u2"), ("azimuth", "<u2"), ("returns", "V96")], 12),
        ("stamp_us", "<u4"),
        ("status", "u1"),
        ("last", "u1"),
    ]
)
_HDL64_BANKS = {0xEEFF, 0xDDFF}
_S3_PACKET_US = 317  # between the S2's 288 and the S3's 345.6
# db.xml's tags, each with its key in ROS's YAML and the factor to metres or radians.
_XML_KEYS = {
    "rotCorrection_": ("rot_correction", math.radians(1)),
    "vertCorrection_": ("vert_correction", math.radians(1)),
    "distCorrection_": ("dist_correction", 0.01),
    "distCorrectionX_": ("dist_correction_x", 0.01),
    "distCorrectionY_": ("dist_correction_y", 0.01),
    "vertOffsetCorrection_": ("vert_offset_correction", 0.01),
    "horizOffsetCorrection_": ("horiz_offset_correction", 0.01),
    "focalDistance_": ("focal_distance", 0.01),
    "focalSlope_": ("focal_slope", 1.0),
}


def decoder_config(packets: Sequence[bytes], options: ImportOptions) -> tuple[Any, str]:
    """The decoder's settings for a topic that begins with these packets, and a note."""
    model = _model(np.frombuffer(b"".join(packets), _PACKET), options.velodyne_model)
    name, _, lasers = _MODELS[model]
    config, origin = vd.Config(model=vd.Model[name], timestamp_first_packet=True), "the stock"
    if path := options.velodyne_calibration:
        config.calibration, origin = _from_file(path.expanduser(), model), "the given"
    elif lasers == 64:
        config.calibration, origin = _from_status_bytes(packets, model), "their own"
    return config, f"of a {model}, with {origin} calibration (see --velodyne-calibration)"


def _model(packets: Array, named: str | None) -> str:
    if named:
        for model in _MODELS:
            if _letters(model) == _letters(named):
                return model
        raise KittiCarlaError(f"--velodyne-model is {named!r}; choose one of {', '.join(_MODELS)}.")
    # An HDL-64E has a status in place of the model's byte. It alone has two banks of lasers.
    if set(np.median(np.sort(packets["blocks"]["bank"]), axis=0).tolist()) == _HDL64_BANKS:
        if not set(b"HMS") <= set(packets["status"].tolist()):  # the time of day
            return "HDL-64E-S1"
        azimuths = packets["blocks"]["azimuth"]
        returns = 2 if np.mean(azimuths[:, 0] == azimuths[:, 2]) > 0.5 else 1
        slow = returns * np.median(np.diff(packets["stamp_us"].astype(int))) > _S3_PACKET_US
        return "HDL-64E-S3" if slow else "HDL-64E-S2"
    last = int(np.bincount(packets["last"]).argmax())
    models = [model for model, (_, byte, _) in _MODELS.items() if byte == last]
    if len(models) != 1:
        raise KittiCarlaError(
            f"the Velodyne packets' model byte, {last:#x}, does not tell the model; pass "
            f"--velodyne-model with one of {', '.join(models or _MODELS)}."
        )
    return models[0]


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.upper()))


def _from_status_bytes(packets: Sequence[bytes], model: str) -> Any:
    """An S2 or S3 sends its calibration, a byte in each packet."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of each attempt that fails
            status = vd.hdl64e.read_status_info(packets)
        if status["Calibration Time"] is None:
            raise ValueError("the unit holds no calibration")
        return _calibration(vd.hdl64e.status_info_to_calib_dict(status), model)
    except (ValueError, LookupError, RuntimeError):
        raise KittiCarlaError(
            f"the packets are an {model}'s. Each such unit has a calibration of its own, and they "
            "do not hold it whole. Pass its db.xml, or the YAML that its ROS driver ran with, as "
            "--velodyne-calibration FILE."
        ) from None


def _from_file(path: Path, model: str) -> Any:
    try:
        return _calibration(
            _read_xml(path) if path.suffix.lower() == ".xml" else read_yaml(path), model
        )
    except (ValueError, LookupError, TypeError, RuntimeError, ElementTree.ParseError) as error:
        raise KittiCarlaError(
            f"{path} is no calibration of a {model} ({error}); name the unit's db.xml, or the YAML "
            "that its ROS driver ran with."
        ) from None


def _calibration(content: dict[str, Any], model: str) -> Any:
    """`content` has the form of the ROS driver's YAML."""
    lasers, count = content.get("lasers", []), _MODELS[model][2]
    # The decoder does not test this, and would read past its tables.
    if sorted(laser["laser_id"] for laser in lasers) != list(range(count)):
        raise ValueError(f"it lists {len(lasers)} lasers, and not those from 0 to {count - 1}")
    resolution_m = content.get("distance_resolution", 0.002)  # which older files leave out
    whole = {"lasers": lasers, "num_lasers": count, "distance_resolution": resolution_m}
    return vd.Calibration.from_string(json.dumps(whole))


def _read_xml(path: Path) -> dict[str, Any]:
    root = ElementTree.fromstring(read_limited(path, MAX_FILE_BYTES, "a calibration"))

    def items(tag: str) -> dict[int, int]:
        return dict(enumerate(int(item.text or "") for item in root.iterfind(f"DB/{tag}/item")))

    enabled, lowest, highest = map(items, ("enabled_", "minIntensity_", "maxIntensity_"))
    lasers = []
    for laser in root.iterfind("DB/points_/item/px"):
        if enabled.get(number := int(laser.findtext("id_", "")), 1):
            own = {
                key: float(laser.findtext(tag, "0")) * by for tag, (key, by) in _XML_KEYS.items()
            }
            own |= {
                "min_intensity": lowest.get(number, 0),
                "max_intensity": highest.get(number, 255),
            }
            lasers.append({"laser_id": number, **own})
    return {
        "lasers": lasers,
        "distance_resolution": float(root.findtext("DB/distLSB_", "0.2")) / 100,
    }
