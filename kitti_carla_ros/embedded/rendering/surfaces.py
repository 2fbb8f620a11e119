"""What is constant across each visible triangle: its texture mapping and its lighting."""

import math

import numpy as np

from kitti_carla_ros.embedded.jit import Array, allocating_kernel, kernel
from kitti_carla_ros.embedded.rendering.raster import cross, project
from kitti_carla_ros.embedded.rendering.textures import SIZE, TEXELS_PER_M
from kitti_carla_ros.embedded.world.mesh import COLOUR, MATERIAL, UV, Material
from kitti_carla_ros.embedded.world.weather import Light

SURFACE = np.dtype(
    [
        # Planes over (column, row, 1): texel coordinates divided by depth, and 1 / depth.
        ("u", "f8", 3),
        ("v", "f8", 3),
        ("nearness", "f8", 3),
        # Colours: in shadow, what the sun adds, and what glass or water shows.
        ("shaded", "f8", 3),
        ("sunlit", "f8", 3),
        ("mirrored", "f8", 3),
        ("nudge", "f8", 3),  # In the shadow map's axes.
        ("shine", "f8"),
        ("night", "f8"),
        ("material", "i8"),
    ]
)
_PAVING, _GRASS = int(Material.PAVING), int(Material.GRASS)
_GLASS, _PAINT, _LAMP = int(Material.GLASS), int(Material.PAINT), int(Material.LAMP)


@kernel
def _map_texture(mesh: Array, row: int, p: Array, surface: Array) -> float:
    """Fill in the three planes. The sign of the result tells which face is seen."""
    a, b, c = project(p, mesh, row)
    edges = cross(b, c), cross(c, a), cross(a, b)
    volume = a[0] * edges[0][0] + a[1] * edges[0][1] + a[2] * edges[0][2]
    scale = TEXELS_PER_M[int(mesh[row, MATERIAL])]
    for axis in range(2):
        plane = surface["v"] if axis else surface["u"]
        # Whole tiles are taken off, to keep the numbers small and positive.
        shift = SIZE * (math.floor(mesh[row, UV + axis] * scale / SIZE) - 32)
        for k in range(3):
            total = 0.0
            for corner in range(3):
                total += edges[corner][k] * (mesh[row, UV + 2 * corner + axis] * scale - shift)
            plane[k] = total / volume
    for k in range(3):
        surface["nearness"][k] = (edges[0][k] + edges[1][k] + edges[2][k]) / volume
    return volume


@kernel
def _illuminate(t: Array, facing: float, light: Light, to_shadow: Array, surface: Array) -> None:
    n = cross((t[3] - t[0], t[4] - t[1], t[5] - t[2]), (t[6] - t[0], t[7] - t[1], t[8] - t[2]))
    scale = math.copysign(1 / math.sqrt(n[0] ** 2 + n[1] ** 2 + n[2] ** 2 + 1e-30), facing)
    nx, ny, nz = n[0] * scale, n[1] * scale, n[2] * scale
    direct = max(0.0, nx * light.to_sun[0] + ny * light.to_sun[1] + nz * light.to_sun[2])
    skylight = 0.88 + 0.14 * nz + 0.06 * nx
    material = surface["material"] = int(t[MATERIAL])
    paved, lamp = material <= _PAVING, material == _LAMP
    surface["shine"] = 0.55 * light.wet if paved else 1.0
    surface["night"] = 0.0 if lamp else light.night
    for k in range(3):
        colour = t[COLOUR + k] * (1 - 0.35 * light.wet if paved else 1.0)
        surface["shaded"][k] = colour if lamp else colour * light.ambient[k] * skylight
        surface["sunlit"][k] = 0.0 if lamp else colour * light.sun[k] * direct
        if paved or material in (_PAINT, _GLASS):
            surface["mirrored"][k] = light.horizon[k] * (0.8 if paved else 0.3 + 0.25 * nz)
        else:
            surface["mirrored"][k] = light.window[k]
        # The shadow is looked up a little off the surface, or the surface would shade itself.
        away = to_shadow[k, 0] * nx + to_shadow[k, 1] * ny + to_shadow[k, 2] * nz
        surface["nudge"][k] = away * (0.02 if material <= _GRASS else 0.3)


@allocating_kernel
def prepare(
    mesh: Array, winners: Array, p: Array, light: Light, to_shadow: Array
) -> tuple[Array, Array]:
    """Each triangle's place in the table of surfaces (0 if hidden), and that table."""
    places, count = np.zeros(len(mesh), np.int32), 0
    for y in range(winners.shape[0]):
        last = -1
        for x in range(winners.shape[1]):
            if winners[y, x] != last:
                last = winners[y, x]
                if last >= 0 and places[last] == 0:
                    count += 1
                    places[last] = count
    surfaces = np.empty(count + 1, SURFACE)
    for row in range(len(mesh)):
        if places[row]:
            facing = _map_texture(mesh, row, p, surfaces[places[row]])
            _illuminate(mesh[row], facing, light, to_shadow, surfaces[places[row]])
    return places, surfaces
