"""Misbehaviour of real CARLA servers that the embedded one reproduces on request."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Any

from kitti_carla_ros.core.errors import KittiCarlaError

_COUNTED = ("absent-image", "hung-traffic-manager", "vanish", "slow-ticks", "moving-origin")


@dataclass(frozen=True)
class Faults:
    late_images: bool = False
    lost_first_frame: bool = False
    late_listen: bool = False
    slipping_tick: bool = False
    absent_image: int = 0
    doubled_images: bool = False
    seam_drift: bool = False
    hung_traffic_manager: int = 0
    vanish: int = 0
    version: str = "0.9.16"
    zero_width_bikes: bool = False
    lidar_misses_walkers: bool = False
    lidar_misses_buildings: bool = False
    slow_ticks: int = 0
    collapsed_cues: bool = False
    late_headers: bool = False
    moving_origin: int = 0
    wrong_headers: bool = False
    phantom_yaw_rate: bool = False
    frozen_walkers: bool = False
    frozen_limbs: bool = False
    stuck_vehicles: bool = False
    blind_lidar: bool = False
    black_images: bool = False
    blown_images: bool = False


def _form(name: str) -> str:
    return f"{name}=N" if name in _COUNTED else "version=X.Y.Z" if name == "version" else name


_NAMES = [field.name.replace("_", "-") for field in fields(Faults)]
FORMS = ", ".join(map(_form, _NAMES))


def parse_faults(words: Iterable[str]) -> Faults:
    chosen: dict[str, Any] = {}
    for word in words:
        name, _, text = word.strip().partition("=")
        value: bool | int | str
        if name not in _NAMES:
            raise KittiCarlaError(f"unknown fault {name!r}; choose from {FORMS}")
        if name in _COUNTED and re.fullmatch(r"[1-9][0-9]*", text):
            value = int(text)
        elif name == "version" and re.fullmatch(r"[0-9a-z][0-9a-z.-]*", text):
            value = text
        elif _form(name) == word.strip() == name:
            value = True
        else:
            count = ", with N from 1" if name in _COUNTED else ""
            raise KittiCarlaError(f"cannot read fault {word!r}; write {_form(name)}{count}")
        chosen[name.replace("-", "_")] = value
    return Faults(**chosen)
