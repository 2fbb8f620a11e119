"""A campaign file, and the drives that it asks for."""

import hashlib
import itertools
import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, field_validator, model_validator

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.datasets.kitti.calib import KittiCalibration
from kitti_carla_ros.datasets.nuscenes.scene_names import official_names
from kitti_carla_ros.datasets.options import Export
from kitti_carla_ros.migrations import CAMPAIGN_FORMAT
from kitti_carla_ros.settings.drive import Settings
from kitti_carla_ros.settings.route_file import is_file, read_route
from kitti_carla_ros.settings.weather import DEFAULT_PRESET, Weather
from kitti_carla_ros.simulator.server import choose_server, parse_address, read_opendrive
from kitti_carla_ros.simulator.session import weather_named
from kitti_carla_ros.system.yaml_models import Model, merged, read_yaml, suggestion, validated

MAX_DRIVES = 10_000  # sequence numbers have four digits at most
MAX_SAMPLES = 1_000_000  # and object samples six
_SET_BY_CAMPAIGN = {
    "town": "towns",
    "weather": "weathers",
    "seed": "seeds",
    "carla": "servers",
    "val_share": "val_share",
    "sequence": "order of drives",
}
_SAME_IN_ALL_CONDITIONS = {
    *("town", "carla", "attach", "control", "route", "route_seed", "route_length_m", "spawn_point"),
    "laps",  # which implies a route
    *Export.model_fields,
}


class Campaign(Model):
    format_version: int = CAMPAIGN_FORMAT
    towns: tuple[str, ...] = Field(min_length=1)
    weathers: tuple[Weather, ...] = Field(default=(DEFAULT_PRESET,), min_length=1)
    seeds: tuple[int, ...] = Field(default=(0,), min_length=1)
    spawn_points: dict[str, tuple[int, ...]] = Field(default_factory=dict)
    routes: dict[str, str] = Field(default_factory=dict)
    conditions: dict[str, dict[str, Any] | None] = Field(default_factory=dict)
    val_towns: tuple[str, ...] = ()
    val_share: float = Field(default=0.2, ge=0, le=1)
    servers: tuple[str, ...] = ()
    cpus_per_drive: float = Field(default=2, gt=0)
    retries: int = Field(default=2, ge=0, le=100)
    keep_bags: bool = False
    settings: Settings = Settings()

    @property
    def drives_a_town(self) -> int:
        return len(self.weathers) * len(self.seeds) * max(1, len(self.conditions))

    def keeps_bag(self, settings: Settings) -> bool:
        """Whether the file asks for the bag of a drive with these settings, in either place."""
        return self.keep_bags or (settings.bag.keep and "keep" in settings.bag.model_fields_set)

    @field_validator("format_version")
    @classmethod
    def _known_format(cls, version: int) -> int:
        if version not in range(1, CAMPAIGN_FORMAT + 1):
            raise ValueError(
                f"this release reads up to format {CAMPAIGN_FORMAT}; upgrade kitti_carla"
            )
        return version

    @field_validator("towns", "weathers", "seeds", "val_towns", "servers", mode="before")
    @classmethod
    def _one_is_a_list(cls, value: Any) -> Any:
        return [value] if isinstance(value, str | int | dict) else value

    @field_validator("spawn_points", mode="before")
    @classmethod
    def _one_point_is_a_list(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        return {town: cls._one_is_a_list(points) for town, points in value.items()}

    @field_validator("towns", "weathers", "seeds", "servers")
    @classmethod
    def _each_once(cls, values: tuple[Any, ...]) -> tuple[Any, ...]:
        if len({str(value).lower() for value in values} - {""}) < len(values):
            raise ValueError("an entry is empty or listed twice; remove it")
        return values

    @model_validator(mode="after")
    def _possible(self) -> "Campaign":
        settings = self.settings
        for key in sorted(settings.model_fields_set & _SET_BY_CAMPAIGN.keys()):
            raise ValueError(
                f"settings.{key} is set by the campaign's {_SET_BY_CAMPAIGN[key]}; remove it"
            )
        for name, changes in self.conditions.items():
            for key in sorted((changes or {}).keys() & _SAME_IN_ALL_CONDITIONS):
                raise ValueError(f"conditions.{name}: all conditions share {key}; remove it there")
        if settings.attach or settings.control != "auto":
            raise ValueError(
                "a campaign drives by itself in its own worlds; remove attach and control"
            )
        towns = {town.lower() for town in self.towns}
        for town in (*self.val_towns, *self.spawn_points, *self.routes):
            if town.lower() not in towns:
                raise ValueError(f"{town} is not among the towns. {suggestion(town, self.towns)}")
        if self.val_towns and "val_share" in self.model_fields_set:
            raise ValueError("val_towns splits by town and val_share by drive; keep one of them")
        if not settings.layouts and not self.keeps_bag(settings):
            raise ValueError("with no layouts nothing would be left; set keep_bags")
        if len(self.towns) * self.drives_a_town > MAX_DRIVES:
            raise ValueError(f"KITTI's file names allow {MAX_DRIVES:,} drives; divide the campaign")
        return self


@dataclass(frozen=True)
class DriveSpec:
    settings: Settings
    split: Literal["train", "val"]
    # Hash of the settings that affect the output; excludes the server's address and the .xodr path.
    identity: str
    condition: str = ""

    @property
    def name(self) -> str:
        return f"{self.settings.sequence:02d}"

    def __str__(self) -> str:
        settings = self.settings
        town, condition = Path(settings.town).name, self.condition and f", {self.condition}"
        return f"drive {self.name} ({town}, {settings.weather}, seed {settings.seed}{condition})"


def samples_a_drive(settings: Settings) -> int:
    samples = range(0, settings.frames_expected(), settings.object_stride)
    return len(samples) * ("object" in settings.layouts)


def data_settings(settings: Settings) -> str:
    """The settings that affect a drive's data, as text.

    Defaults are left out and keys sorted, so that a new or moved setting changes no folder's name.
    """
    # The caller hashes the content of a town's or a route's file, and not its path.
    others = {"town": True, "route": is_file(settings.route), "bag": True, "format_version": True}
    excluded: Any = {key: True for key in others if others[key]}
    excluded["simulation"] = {"timeout_s", "image_timeout_s", "trust_version"}
    changed = settings.model_dump(mode="json", exclude=excluded, exclude_defaults=True)
    kept = {key: value for key, value in changed.items() if value != {}}
    # The sensors' order decides their noise, and which of them KITTI shows.
    return json.dumps([kept, list(settings.sensors)], sort_keys=True)


def load_campaign(path: Path) -> tuple[Campaign, list[DriveSpec]]:
    """Reads a campaign file and lists its drives. Checks all that needs no server."""
    typed = read_yaml(path)
    campaign = validated(Campaign, typed, f"campaign {path}")
    if len({parse_address(server) for server in campaign.servers}) < len(campaign.servers):
        raise KittiCarlaError(f"{path} lists one server twice; remove one.")
    if {"auto", "embedded"} & {server.lower() for server in campaign.servers}:
        raise KittiCarlaError(
            f"the servers in {path} must be HOST or HOST:PORT; for the embedded one, list none."
        )
    folder = path.expanduser().absolute().parent
    planned = [
        (_route_of(town, drive.settings), drive)
        for town in campaign.towns
        for drive in _drives_in(town, campaign, typed.get("settings") or {}, folder)
    ]
    if sum(samples_a_drive(drive.settings) for _, drive in planned) > MAX_SAMPLES:
        raise KittiCarlaError(
            f"KITTI's file names allow {MAX_SAMPLES:,} object samples; divide the campaign."
        )
    _require_one_rig([drive for _, drive in planned[: max(1, len(campaign.conditions))]])
    # Drives along one route show the very same scenes; no split may part them.
    val_routes = _val_routes(campaign, list(dict.fromkeys(route for route, _ in planned)))
    drives = [replace(d, split="val") if route in val_routes else d for route, d in planned]
    _require_scene_names(drives)
    return campaign, drives


def _drives_in(
    town: str, campaign: Campaign, typed: dict[str, Any], folder: Path
) -> list[DriveSpec]:
    """The campaign's drives. `typed` is the file's `settings`, which each condition overrides."""
    first = campaign.towns.index(town) * campaign.drives_a_town
    listed = {name.lower(): points for name, points in campaign.spawn_points.items()}
    starts = itertools.cycle(listed.get(town.lower()) or [campaign.settings.spawn_point])
    routes = {name.lower(): route for name, route in campaign.routes.items()}
    route = routes.get(town.lower(), campaign.settings.route)
    if town.lower().endswith(".xodr"):
        town = str(folder / Path(town).expanduser())
    place = _digest(read_opendrive(town) or town.lower())
    if is_file(route):
        route = str(folder / Path(route).expanduser())
        place += _digest(read_route(route).text())
    common = {"town": town, "route": route, "carla": "embedded", "val_share": 0}
    drives: list[DriveSpec] = []
    for weather, seed in itertools.product(campaign.weathers, campaign.seeds):
        own = common | {"weather": weather, "seed": seed, "spawn_point": next(starts)}
        for name, changes in (campaign.conditions or {"": None}).items():
            values = merged(typed | own, changes or {}) | {"sequence": first + len(drives)}
            if "seed" in (changes or {}) and not route and values.get("route_seed") is None:
                values["route_seed"] = seed  # other traffic, on the same random route
            settings = validated(
                Settings, values, f"campaign (condition {name})" if name else "campaign"
            )
            weather_named(settings.weather)
            bag = settings.bag.model_copy(update={"keep": campaign.keeps_bag(settings)})
            settings = settings.model_copy(update={"bag": bag})
            data = f"{place} {bool(campaign.servers)} {data_settings(settings)}"
            drives.append(DriveSpec(settings, "train", _digest(data), name))
    if not campaign.servers:
        choose_server(drives[0].settings)
    return drives


def _route_of(town: str, settings: Settings) -> tuple[Any, ...]:
    """A key that is equal for drives that follow the same route."""
    if is_file(settings.route):
        return town.lower(), settings.route
    return town.lower(), settings.seed_of_route, settings.spawn_point


def _require_one_rig(drives: list[DriveSpec]) -> None:
    """The raw layout has one calibration, and nuScenes one list of sensors, for all drives."""
    if {"raw", "nuscenes"} & {*drives[0].settings.layouts} and len(drives) > 1:
        rigs = [drive.settings.rig.geometry for drive in drives]
        texts = (KittiCalibration.of(rig.kitti.calibration).object_text() for rig in rigs)
        names = ((*rig.lidars, *rig.cameras, *rig.radars) for rig in rigs)
        if len(set(zip(texts, names, strict=True))) > 1:
            raise KittiCarlaError(
                "the conditions have different rigs, which the raw and nuscenes layouts cannot "
                "hold together; drop those layouts, or make a campaign for each rig."
            )


def _require_scene_names(drives: list[DriveSpec]) -> None:
    train, most = sum(drive.split == "train" for drive in drives), len(official_names("train"))
    if "nuscenes" in drives[0].settings.layouts and train > most:
        raise KittiCarlaError(
            f"{train} drives train, but nuScenes has {most} official names for such scenes, and "
            "detectors would validate on the rest. Record fewer and longer drives."
        )


def _val_routes(campaign: Campaign, routes: list[tuple[Any, ...]]) -> set[Any]:
    if campaign.val_towns:
        return {route for route in routes if route[0] in map(str.lower, campaign.val_towns)}
    count, share = round(len(routes) * campaign.val_share), campaign.val_share
    if 0 < share < 1:
        count = min(max(count, 1), len(routes) - 1)
    return {routes[(i + 1) * len(routes) // count - 1] for i in range(count)}


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
