"""Route files, ours and the CARLA Leaderboard's. docs/drives.md explains them."""

import functools
import json
import logging
import re
from pathlib import Path
from typing import Annotated, Any, Literal
from xml.etree import ElementTree

from pydantic import Field, model_validator

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.system.limited import read_limited
from kitti_carla_ros.system.yaml_models import Model, read_yaml, validated

LOOP = "loop"
MAX_POINTS = 20_000
MAX_XML_BYTES = 50_000_000
_XML_ROUTE = re.compile(r"(.*\.xml)(?:#(.*))?", re.I | re.S)  # FILE.xml, or FILE.xml#ID
# Once for each file, which is read several times.
_warn_once = functools.cache(logging.getLogger(__name__).warning)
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
    xml = _XML_ROUTE.fullmatch(str(path))
    values = _leaderboard_route(Path(xml[1]).expanduser(), xml[2]) if xml else read_yaml(path)
    if values.get("axes", "map") is None:  # the default could mirror the route
        raise KittiCarlaError(f"{path}: axes is empty; write map or carla.")
    return validated(RouteFile, values, f"route file {path}")


def _leaderboard_route(path: Path, wanted_id: str | None) -> dict[str, Any]:
    """One route of a file of Leaderboard 1.0 or 2, as the keys of our own file."""
    try:
        root = ElementTree.fromstring(read_limited(path, MAX_XML_BYTES, "routes").strip())
    except OSError as error:
        raise KittiCarlaError(f"cannot read {path}: {error.strerror}. Check the path.") from None
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise KittiCarlaError(f"{path} is not valid XML: {error}.") from None
    if not (routes := list(root.iter("route"))):
        raise KittiCarlaError(
            f"{path} has no <route> with waypoints, as the Leaderboard's files have; "
            "docs/drives.md shows the route files that are read."
        )
    chosen = [route for route in routes if wanted_id in (None, route.get("id", "").strip())]
    if len(chosen) != 1:
        ids = ", ".join(route.get("id", "?") for route in routes)
        raise KittiCarlaError(
            f"{path} has the routes {ids:.200}; choose one, as {path.name}#{routes[0].get('id')}."
        )
    (route,) = chosen
    if unused := [tag for tag in ("weather", "scenario") if route.find(f".//{tag}") is not None]:
        _warn_once(f"warning: {path}: only the way is taken, and no {' or '.join(unused)}.")
    # As in the Leaderboard, a waypoint's angles are not used.
    points = [*route.findall("waypoint"), *route.findall("waypoints/position")]
    return {
        "town": route.get("town") or route.get("map"),
        "axes": "carla",
        "waypoints": [[p.get(axis) for axis in "xyz" if axis != "z" or p.get("z")] for p in points],
    }
