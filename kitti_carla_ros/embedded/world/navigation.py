"""A town's sidewalks as the Detour navigation mesh on which CARLA's client steers AI walkers.

It is one tile of quadrilaterals, in Detour's axes, where y is up. There are no crossings.
"""

import struct
import zlib
from functools import lru_cache

import numpy as np
from scipy.spatial import KDTree

from kitti_carla_ros.embedded.jit import Array
from kitti_carla_ros.embedded.world.lanes import Lane
from kitti_carla_ros.embedded.world.roads import KERB_M
from kitti_carla_ros.embedded.world.town import Town

_POLYGON = np.dtype(
    [
        ("first_link", "<u4"),
        ("corners", "<u2", 6),
        ("neighbours", "<u2", 6),  # Across the edge after each corner, counted from 1.
        ("flags", "<u2"),
        ("count", "u1"),
        ("area", "u1"),
    ]
)
_SIDEWALK_FLAG, _SIDEWALK_AREA = 2, 1
_LINK_BYTES = 12  # Detour fills these in.
_TRIANGLES = bytes([0, 1, 2, 0b000101, 0, 2, 3, 0b010100])  # Corners, and which edges are outer.
_POLYGON_BITS = 14  # So that the corners' numbers fit 16 bits.
_HEIGHT_M, _RADIUS_M, _CLIMB_M = 1.8, 0.3, 0.3
_JOINED_M, _CLEAR_OF_TRAFFIC_M = 0.1, 1.6


@lru_cache(maxsize=1)
def navigation_files(town: Town) -> dict[str, bytes]:
    """The mesh by its file's name, or nothing for a town without sidewalks."""
    if not len(quads := _quads(town.lanes)[: 2**_POLYGON_BITS - 1]):
        return {}
    content = _mesh(quads)
    # The client keeps each file for ever, by its name.
    return {f"Embedded/Nav/{zlib.crc32(content):08x}.bin": content}


def _mesh(quads: Array) -> bytes:
    points, count = quads.reshape(-1, 3), len(quads)
    first_near = [min(near) for near in KDTree(points).query_ball_point(points, _JOINED_M)]
    kept, corners = np.unique(first_near, return_inverse=True)
    polygons = np.zeros(count, _POLYGON)
    polygons["corners"][:, :4] = corners = corners.reshape(-1, 4)
    polygons["flags"], polygons["count"], polygons["area"] = _SIDEWALK_FLAG, 4, _SIDEWALK_AREA
    edges = list(zip(corners.flat, np.roll(corners, -1, axis=1).flat, strict=True))
    owners = {edge: n // 4 + 1 for n, edge in enumerate(edges)}
    polygons["neighbours"][:, :4] = np.reshape([owners.get((b, a), 0) for a, b in edges], (-1, 4))

    low, high = points.min(axis=0) - 1, points.max(axis=0) + 1
    counts = count, len(kept), 4 * count, count, 0, 2 * count, 0, 0, count
    sizes = _HEIGHT_M, _RADIUS_M, _CLIMB_M, *low, *high, 1.0
    parts = [
        struct.pack("<4si16x9i10f", b"VAND", 7, *counts, *sizes),
        points[kept].astype("<f4").tobytes(),
        polygons.tobytes(),
        bytes(4 * count * _LINK_BYTES),
        *(struct.pack("<IIBB2x", 0, 2 * n, 0, 2) for n in range(count)),
        _TRIANGLES * count,
    ]
    tile, (width, _, depth), most = b"".join(parts), high - low, 2**_POLYGON_BITS
    header = struct.pack("<4sii5fii", b"TESM", 1, 1, *low, width, depth, 1, most)
    return header + struct.pack("<Ii", most, len(tile)) + tile


def _quads(lanes: list[Lane]) -> Array:
    """The corners (N, 4, 3) of each stretch of sidewalk, wound as Detour wants them."""
    parts = [np.empty((0, 4, 3))]
    for lane in lanes:
        if lane.kind == "sidewalk" and lane.width.min() > 3 * _RADIUS_M:
            left, right = (lane.offset(side / 2, -side * _RADIUS_M, KERB_M) for side in (-1, 1))
            parts.append(np.stack([left[:-1], right[:-1], right[1:], left[1:]], axis=1))
    quads = np.concatenate(parts)
    edges = np.roll(quads, -1, axis=1) - quads
    convex = (np.cross(edges, np.roll(edges, -1, axis=1))[..., 2] < 0).all(axis=1)
    # Some files lay sidewalks across a carriageway.
    traffic = KDTree(np.concatenate([lane.centre for lane in lanes if lane.kind == "driving"]))
    clear = traffic.query(quads.mean(axis=1))[0] > _CLEAR_OF_TRAFFIC_M
    return np.asarray(quads[convex & clear][..., [0, 2, 1]])
