"""A route file: the places that the ego drives through. docs/drives.md explains it."""

import json
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, model_validator

from kitti_carla_ros.system.yaml_models import Model, read_yaml, validated

LOOP = "loop"
MAX_POINTS = 20_000
_Number = Annotated[float, Field(ge=-1e7, le=1e7)]
Waypoint = Annotated[tuple[_Number, ...], Field(min_length=2, max_length=4)]  # x, y, z, yaw_deg


class RouteFile(Model):
    format_version: Literal[1] = 1
    town: str = ""
    loop: bool = False
    axes: Literal["map", "carla"] = "map"
    # The route passes the spawn points first, and then the waypoints.
    spawn_points: tuple[Annotated[int, Field(ge=0)], ...] = Field(default=(), max_length=MAX_POINTS)
    waypoints: tuple[Waypoint, ...] = Field(default=(), max_length=MAX_POINTS)

    @model_validator(mode="after")
    def _long_enough(self) -> "RouteFile":
        if len(self.spawn_points) + len(self.waypoints) < 2:
            raise ValueError("give two or more spawn_points or waypoints")
        return self

    def text(self) -> str:
        lines = [
            "# A route for `kitti-carla record --route FILE`.",
            "# Waypoints are x, y and z in metres in the map frame, and the heading in degrees.",
            *(
                f"{key}: {json.dumps(v)}"
                for key, v in self.model_dump(exclude={"waypoints"}).items()
            ),
            "waypoints:",
            *(f"- {list(waypoint)}" for waypoint in self.waypoints),
        ]
        return "\n".join(lines) + "\n"


def is_file(route: str) -> bool:
    return route.lower() not in ("", LOOP)


def read_route(path: str | Path) -> RouteFile:
    return validated(RouteFile, read_yaml(path), f"route file {path}")
