"""A campaign file, and the drives that it asks for."""

import hashlib
import itertools
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, field_validator, model_validator

from kitti_carla_ros.campaign.identity import data_settings
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.settings.drive import Settings
from kitti_carla_ros.simulator.server import choose_server, parse_address, read_opendrive
from kitti_carla_ros.simulator.session import weather_named
from kitti_carla_ros.system.yaml_models import Model, read_yaml, suggestion, validated

CAMPAIGN_FORMAT = 1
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


class Campaign(Model):
    format_version: int = CAMPAIGN_FORMAT
    towns: tuple[str, ...] = Field(min_length=1)
    weathers: tuple[str, ...] = Field(default=(Settings().weather,), min_length=1)
    seeds: tuple[int, ...] = Field(default=(0,), min_length=1)
    spawn_points: dict[str, tuple[int, ...]] = Field(default_factory=dict)
    val_towns: tuple[str, ...] = ()
    val_share: float = Field(default=0.2, ge=0, le=1)
    servers: tuple[str, ...] = ()
    cpus_per_drive: float = Field(default=2, gt=0)
    retries: int = Field(default=2, ge=0, le=100)
    keep_bags: bool = False
    settings: Settings = Settings()

    @field_validator("format_version")
    @classmethod
    def _known_format(cls, version: int) -> int:
        if version != CAMPAIGN_FORMAT:
            raise ValueError(f"this release reads format {CAMPAIGN_FORMAT}; upgrade kitti_carla")
        return version

    @field_validator("towns", "weathers", "seeds", "val_towns", "servers", mode="before")
    @classmethod
    def _one_is_a_list(cls, value: Any) -> Any:
        return [value] if isinstance(value, str | int) else value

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
        towns = {town.lower() for town in self.towns}
        for town in (*self.val_towns, *self.spawn_points):
            if town.lower() not in towns:
                raise ValueError(f"{town} is not among the towns. {suggestion(town, self.towns)}")
        if self.val_towns and "val_share" in self.model_fields_set:
            raise ValueError("val_towns splits by town and val_share by drive; keep one of them")
        if not settings.layouts and not self.keep_bags:
            raise ValueError("with no layouts nothing would be left; set keep_bags")
        drives = len(self.towns) * len(self.weathers) * len(self.seeds)
        if drives > MAX_DRIVES or drives * samples_a_drive(settings) > MAX_SAMPLES:
            raise ValueError(
                f"KITTI's file names allow {MAX_DRIVES:,} drives and {MAX_SAMPLES:,} object "
                "samples; divide the campaign"
            )
        return self


@dataclass(frozen=True)
class DriveSpec:
    settings: Settings
    split: Literal["train", "val"]
    # Hash of the settings that affect the output; excludes the server's address and the .xodr path.
    identity: str

    @property
    def name(self) -> str:
        return f"{self.settings.sequence:02d}"

    def __str__(self) -> str:
        settings = self.settings
        town = Path(settings.town).name
        return f"drive {self.name} ({town}, {settings.weather}, seed {settings.seed})"


def samples_a_drive(settings: Settings) -> int:
    return len(range(0, settings.frames, settings.object_stride)) * ("object" in settings.layouts)


def load_campaign(path: Path) -> tuple[Campaign, list[DriveSpec]]:
    """Refuses all that can be known to fail without a server."""
    campaign = validated(Campaign, read_yaml(path), f"campaign {path}")
    for weather in campaign.weathers:
        weather_named(weather)
    if len({parse_address(server) for server in campaign.servers}) < len(campaign.servers):
        raise KittiCarlaError(f"{path} lists one server twice; remove one.")
    if {"auto", "embedded"} & {server.lower() for server in campaign.servers}:
        raise KittiCarlaError(
            f"the servers in {path} must be HOST or HOST:PORT; for the embedded one, list none."
        )
    planned = [
        (town, *entry)
        for town in campaign.towns
        for entry in _drives_in(town, campaign, path.expanduser().absolute().parent)
    ]
    # With one seed and start, two weathers show the very same scenes; no split may part them.
    routes = [(town.lower(), settings.seed, settings.spawn_point) for town, settings, _ in planned]
    val_routes = _val_routes(campaign, list(dict.fromkeys(routes)))
    return campaign, [
        DriveSpec(settings, "val" if route in val_routes else "train", identity)
        for route, (_, settings, identity) in zip(routes, planned, strict=True)
    ]


def _drives_in(town: str, campaign: Campaign, folder: Path) -> list[tuple[Settings, str]]:
    first = campaign.towns.index(town) * len(campaign.weathers) * len(campaign.seeds)
    listed = {name.lower(): points for name, points in campaign.spawn_points.items()}
    starts = itertools.cycle(listed.get(town.lower()) or [campaign.settings.spawn_point])
    if town.lower().endswith(".xodr"):
        town = str(folder / Path(town).expanduser())
    place = _digest(read_opendrive(town) or town.lower())
    common = campaign.settings.model_dump() | {"town": town, "carla": "embedded", "val_share": 0}
    if not campaign.servers:
        choose_server(Settings.model_validate(common))
    drives = []
    for number, (weather, seed) in enumerate(
        itertools.product(campaign.weathers, campaign.seeds), first
    ):
        own = {"weather": weather, "seed": seed, "spawn_point": next(starts), "sequence": number}
        settings = validated(Settings, common | own, "campaign")
        data = data_settings(settings)
        drives.append((settings, _digest(f"{place} {bool(campaign.servers)} {data}")))
    return drives


def _val_routes(campaign: Campaign, routes: list[tuple[str, int, int]]) -> set[Any]:
    if campaign.val_towns:
        return {route for route in routes if route[0] in map(str.lower, campaign.val_towns)}
    count, share = round(len(routes) * campaign.val_share), campaign.val_share
    if 0 < share < 1:
        count = min(max(count, 1), len(routes) - 1)
    return {routes[(i + 1) * len(routes) // count - 1] for i in range(count)}


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
