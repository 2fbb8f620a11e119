"""Colours a rasterised view: textures, sun, shadows, wet ground, haze and sky."""

import math

import numpy as np

from kitti_carla_ros.embedded.jit import Array, fast_kernel
from kitti_carla_ros.embedded.mesh import COLOUR, MATERIAL, UV, Material
from kitti_carla_ros.embedded.raster import Vector, cross, project
from kitti_carla_ros.embedded.textures import LEVEL_STARTS, LEVELS, SIZE, TEXELS_PER_M
from kitti_carla_ros.embedded.weather import Light

# Columns of a prepared triangle. The first three are planes over the image, divided by depth.
_U, _V, _NEARNESS, _SHADE, _SUNLIT, _GLOSS, _NUDGE, _LAYER, _SHINE = 0, 3, 6, 9, 12, 15, 18, 21, 22
_RUN = 32  # Pixels that share a texture level.
_PAVING, _GLASS, _PAINT = int(Material.PAVING), int(Material.GLASS), int(Material.PAINT)
_LAMP, _CLOUD = int(Material.LAMP), int(Material.CLOUD)


@fast_kernel
def _map_texture(mesh: Array, row: int, p: Array, surface: Array) -> float:
    """Fill in the three planes. The sign of the result tells which face is seen."""
    a = project(p, mesh, row, np.int64(0))
    b = project(p, mesh, row, np.int64(1))
    c = project(p, mesh, row, np.int64(2))
    edges = cross(b, c), cross(c, a), cross(a, b)
    volume = a[0] * edges[0][0] + a[1] * edges[0][1] + a[2] * edges[0][2]
    scale = TEXELS_PER_M[int(mesh[row, MATERIAL])]
    for axis in range(2):
        # Whole tiles are taken off, to keep the numbers small and positive.
        shift = SIZE * (math.floor(mesh[row, UV + axis] * scale / SIZE) - 32)
        for k in range(3):
            total = 0.0
            for corner in range(3):
                total += edges[corner][k] * (mesh[row, UV + 2 * corner + axis] * scale - shift)
            surface[3 * axis + k] = total / volume
    for k in range(3):
        surface[_NEARNESS + k] = (edges[0][k] + edges[1][k] + edges[2][k]) / volume
    return volume


@fast_kernel
def _illuminate(t: Array, facing: float, light: Light, to_shadow: Array, surface: Array) -> None:
    n = cross((t[3] - t[0], t[4] - t[1], t[5] - t[2]), (t[6] - t[0], t[7] - t[1], t[8] - t[2]))
    scale = math.copysign(1 / math.sqrt(n[0] ** 2 + n[1] ** 2 + n[2] ** 2 + 1e-30), facing)
    nx, ny, nz = n[0] * scale, n[1] * scale, n[2] * scale
    direct = max(0.0, nx * light.to_sun[0] + ny * light.to_sun[1] + nz * light.to_sun[2])
    skylight = 0.88 + 0.14 * nz + 0.06 * nx
    material = int(t[MATERIAL])
    ground = material <= _PAVING
    surface[_LAYER], surface[_SHINE] = material, 0.55 * light.wet if ground else 1.0
    for k in range(3):
        colour = t[COLOUR + k] * (1 - 0.35 * light.wet if ground else 1.0)
        surface[_SHADE + k] = colour if material == _LAMP else colour * light.ambient[k] * skylight
        surface[_SUNLIT + k] = 0.0 if material == _LAMP else colour * light.sun[k] * direct
        if ground or material in (_PAINT, _GLASS):
            surface[_GLOSS + k] = light.horizon[k] * (0.8 if ground else 0.3 + 0.25 * nz)
        else:
            surface[_GLOSS + k] = light.window[k]
        # The shadow is looked up a little off the surface, or the surface would shade itself.
        away = to_shadow[k, 0] * nx + to_shadow[k, 1] * ny + to_shadow[k, 2] * nz
        surface[_NUDGE + k] = away * (0.02 if material <= _PAVING + 1 else 0.3)


@fast_kernel
def prepare(
    mesh: Array, winners: Array, p: Array, light: Light, to_shadow: Array
) -> tuple[Array, Array]:
    """Work out what is constant across each visible triangle, and where that is kept."""
    places, count = np.zeros(len(mesh), np.int32), 0
    for y in range(winners.shape[0]):
        last = -1
        for x in range(winners.shape[1]):
            if winners[y, x] != last:
                last = winners[y, x]
                if last >= 0 and places[last] == 0:
                    count += 1
                    places[last] = count
    surfaces = np.empty((count + 1, _SHINE + 1))
    for row in range(len(mesh)):
        if places[row]:
            facing = _map_texture(mesh, row, p, surfaces[places[row]])
            _illuminate(mesh[row], facing, light, to_shadow, surfaces[places[row]])
    return places, surfaces


@fast_kernel
def _sample(texels: Array, start: int, bits: int, u: int, v: int) -> tuple[float, float]:
    """Brightness and gloss, bilinear. Coordinates are in 256ths of this level's texels."""
    mask = (1 << bits) - 1
    x0, x1, fx = (u >> 8) & mask, ((u >> 8) + 1) & mask, u & 255
    y0, y1, fy = (
        start + (((v >> 8) & mask) << bits),
        start + ((((v >> 8) + 1) & mask) << bits),
        v & 255,
    )
    low = texels[np.uint64(y0 + x0)] * (256 - fx) + texels[np.uint64(y0 + x1)] * fx
    high = texels[np.uint64(y1 + x0)] * (256 - fx) + texels[np.uint64(y1 + x1)] * fx
    both = ((low >> 8) & 0xFF00FF) * (256 - fy) + ((high >> 8) & 0xFF00FF) * fy
    return (both & 0xFFFF) * (1 / 32768), (both >> 16) * (1 / 65280)


@fast_kernel
def _sunshine(shadows: Array, x: float, y: float, height: float) -> float:
    if not (0 <= x < shadows.shape[1] - 1 and 0 <= y < shadows.shape[0] - 1):
        return 1.0
    i, j, one = np.uint64(int(x)), np.uint64(int(y)), np.uint64(1)
    fx, fy = x - int(x), y - int(y)
    low = (1 - fx) * (shadows[j, i] < height) + fx * (shadows[j, i + one] < height)
    high = (1 - fx) * (shadows[j + one, i] < height) + fx * (shadows[j + one, i + one] < height)
    return float(low + (high - low) * fy)


@fast_kernel
def _pack(red: float, green: float, blue: float) -> int:
    return (
        0xFF000000
        | int(min(red, 255.0)) << 16
        | int(min(green, 255.0)) << 8
        | int(min(blue, 255.0))
    )


@fast_kernel
def _level(s: Array, x: float, y: float) -> int:
    """Matched to the pixel's width, and allowed to be three times too fine for its height."""
    depth = 1 / max(s[_NEARNESS] * x + s[_NEARNESS + 1] * y + s[_NEARNESS + 2], 1e-4)
    u, v = (
        (s[_U] * x + s[_U + 1] * y + s[_U + 2]) * depth,
        (s[_V] * x + s[_V + 1] * y + s[_V + 2]) * depth,
    )
    across = abs(s[_U] - u * s[_NEARNESS]) + abs(s[_V] - v * s[_NEARNESS])
    down = abs(s[_U + 1] - u * s[_NEARNESS + 1]) + abs(s[_V + 1] - v * s[_NEARNESS + 1])
    footprint, level = max(across, down / 3) * depth, 0
    while footprint > 1.3 and level < LEVELS - 1:
        footprint, level = footprint / 2, level + 1
    return level


@fast_kernel
def _along_row(m: Array, y: int) -> Vector:
    return m[0, 1] * y + m[0, 2], m[1, 1] * y + m[1, 2], m[2, 1] * y + m[2, 2]


@fast_kernel
def _sky(
    line: Array, first: int, stop: int, y: int, rays: Array, light: Light, texels: Array
) -> None:
    base, start = _along_row(rays, y), _CLOUD * LEVEL_STARTS[LEVELS]
    low, high, cloud = light.horizon, light.zenith, light.cloud
    clear = 1 / (1 + 60 * light.haze_per_m)
    for x in range(first, stop):
        dx, dy, dz = base[0] + rays[0, 0] * x, base[1] + rays[1, 0] * x, base[2] + rays[2, 0] * x
        inverse = 1 / math.sqrt(dx * dx + dy * dy + dz * dz)
        up = max(dz * inverse, 0.0)
        reach = 14000 * inverse / (up + 0.15)
        billow = _sample(texels, start, np.int64(9), int(dx * reach), int(dy * reach))[0]
        blue = min(1.0, 2.4 * up) * clear
        white = (
            min(max(2.2 * (billow - 1.45) + 2.2 * light.cover, 0.0), 1.0) * min(1.0, 7 * up) * clear
        )
        pale, blue, white = (
            (1 - blue) * (1 - white),
            blue * (1 - white),
            white * (1.15 - 0.15 * billow),
        )
        line[x] = _pack(
            low[0] * pale + high[0] * blue + cloud[0] * white,
            low[1] * pale + high[1] * blue + cloud[1] * white,
            low[2] * pale + high[2] * blue + cloud[2] * white,
        )


@fast_kernel
def shade(
    image: Array,
    buffers: tuple[Array, Array],
    prepared: tuple[Array, Array],
    rays: Array,
    shadow: tuple[Array, Array],
    light: Light,
    texels: Array,
) -> None:
    """`rays` takes (column, row, 1) to the world; the shadow's 3x4 matrix likewise to its map."""
    (nearness, winners), (places, surfaces), (shadows, m) = buffers, prepared, shadow
    height, width = winners.shape
    haze, night, fog = light.haze_per_m, light.night, light.horizon
    for y in range(height):
        first, line, base = 0, image[y], _along_row(m, y)
        while first < width:
            row, stop = winners[y, first], first + 1
            limit = width if row < 0 else min(width, first + _RUN)
            while stop < limit and winners[y, stop] == row:
                stop += 1
            if row < 0:
                _sky(line, first, stop, y, rays, light, texels)
                first = stop
                continue
            s = surfaces[places[row]]
            level = _level(s, 0.5 * (first + stop - 1), float(y))
            start = int(s[_LAYER]) * LEVEL_STARTS[LEVELS] + LEVEL_STARTS[level]
            scale, u0, v0 = 256 / (1 << level), s[_U + 1] * y + s[_U + 2], s[_V + 1] * y + s[_V + 2]
            sunny = s[_SUNLIT] > 0
            for x in range(first, stop):
                z = 1.0 / nearness[y, np.uint64(x)]
                u, v = (s[_U] * x + u0) * z * scale, (s[_V] * x + v0) * z * scale
                brightness, gloss = _sample(texels, start, 9 - level, int(u) - 128, int(v) - 128)
                sun = 0.0
                if sunny:
                    sun = _sunshine(
                        shadows,
                        m[0, 3] + s[_NUDGE] + z * (base[0] + m[0, 0] * x),
                        m[1, 3] + s[_NUDGE + 1] + z * (base[1] + m[1, 0] * x),
                        m[2, 3] + s[_NUDGE + 2] + z * (base[2] + m[2, 0] * x),
                    )
                clear = 1 / (1 + haze * z * (1 + haze * z))
                gloss *= s[_SHINE]
                matt, gloss = brightness * clear * (1 - gloss), brightness * clear * gloss
                if night > 0 and s[_LAYER] != _LAMP:  # Street lights and headlamps, near by.
                    matt *= 1 + night * 500 / (200 + z * z)
                sun, mist = sun * matt, 1 - clear
                line[np.uint64(x)] = _pack(
                    s[_SHADE] * matt + s[_SUNLIT] * sun + s[_GLOSS] * gloss + fog[0] * mist,
                    s[_SHADE + 1] * matt
                    + s[_SUNLIT + 1] * sun
                    + s[_GLOSS + 1] * gloss
                    + fog[1] * mist,
                    s[_SHADE + 2] * matt
                    + s[_SUNLIT + 2] * sun
                    + s[_GLOSS + 2] * gloss
                    + fog[2] * mist,
                )
            first = stop
