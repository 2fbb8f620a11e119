"""Colours a rasterised view: textures, sun, shadows, wet ground, haze and sky.

Each row is cut into runs on one triangle, and a run is done in short passes over a scratch line.
"""

import math

import numpy as np

from kitti_carla_ros.embedded.jit import Array, colour_kernel
from kitti_carla_ros.embedded.rendering.raster import Vector
from kitti_carla_ros.embedded.rendering.sampling import BITS, START, TAP_ROWS, U, V, sample_row
from kitti_carla_ros.embedded.rendering.textures import LEVEL_STARTS, LEVELS
from kitti_carla_ros.embedded.world.mesh import Material
from kitti_carla_ros.embedded.world.weather import Light

Scratch = tuple[Array, Array, Array]  # The line, its texture taps, and where each run stops.
_LINE_ROWS = 7
_DEPTH, _CLEAR, _LAMPLIGHT, _BRIGHTNESS, _GLOSS, _SUN, _UP = range(_LINE_ROWS)
_RUN = 32  # Pixels that share a texture level.
_CLOUDS = int(Material.CLOUD) * int(LEVEL_STARTS[LEVELS])


def scratch_for(width: int) -> Scratch:
    line, taps = np.zeros((_LINE_ROWS, width), np.float32), np.zeros((TAP_ROWS, width), np.int32)
    return line, taps, np.zeros(width, np.int32)


@colour_kernel
def _sunshine(shadows: Array, x: float, y: float, height: float) -> float:
    if not (0 <= x < shadows.shape[1] - 1 and 0 <= y < shadows.shape[0] - 1):
        return 1.0
    i, j, one = np.uint64(int(x)), np.uint64(int(y)), np.uint64(1)
    a, b = shadows[j, i] < height, shadows[j, i + one] < height
    c, d = shadows[j + one, i] < height, shadows[j + one, i + one] < height
    if a == b == c == d:
        return 1.0 if a else 0.0
    fx, fy = x - int(x), y - int(y)
    return float(((1 - fx) * a + fx * b) * (1 - fy) + ((1 - fx) * c + fx * d) * fy)


@colour_kernel
def _byte(value: float) -> int:
    return int(min(value, 255.0))


@colour_kernel
def _pack(red: float, green: float, blue: float) -> int:
    return 0xFF000000 | _byte(red) << 16 | _byte(green) << 8 | _byte(blue)


@colour_kernel
def _unpacked(values: Array) -> Vector:
    """A colour as three plain numbers, which stay in registers while the image is written."""
    return values[0], values[1], values[2]


@colour_kernel
def _on_row(m: Array, y: int) -> tuple[Vector, Vector]:
    """A matrix's product with (column, y, 1), as its value in column 0 and its step."""
    start = m[0, 1] * y + m[0, 2], m[1, 1] * y + m[1, 2], m[2, 1] * y + m[2, 2]
    return start, (m[0, 0], m[1, 0], m[2, 0])


@colour_kernel
def _mipmap_level(surface: Array, x: float, y: int) -> int:
    """Chooses a pixel's mipmap level, allowing 3x anisotropy."""
    u, v, near = surface["u"], surface["v"], surface["nearness"]
    depth = 1 / max(near[0] * x + near[1] * y + near[2], 1e-4)
    at_u, at_v = (u[0] * x + u[1] * y + u[2]) * depth, (v[0] * x + v[1] * y + v[2]) * depth
    across = abs(u[0] - at_u * near[0]) + abs(v[0] - at_v * near[0])
    down = abs(u[1] - at_u * near[1]) + abs(v[1] - at_v * near[1])
    footprint, level = max(across, down / 3) * depth, 0
    while footprint > 1.3 and level < LEVELS - 1:
        footprint, level = footprint / 2, level + 1
    return level


Run = tuple[int, int, int]  # Row, first column, and the column after the last.


@colour_kernel
def _direction(ray: Vector, step: Vector, x: int) -> Vector:
    """A pixel's ray: of unit length, and never below the horizon."""
    dx, dy, dz = ray[0] + step[0] * x, ray[1] + step[1] * x, ray[2] + step[2] * x
    inverse = 1 / math.sqrt(dx * dx + dy * dy + dz * dz)
    return dx * inverse, dy * inverse, max(dz * inverse, 0.0)


@colour_kernel
def _aim_at_clouds(run: Run, rays: Array, taps: Array, line: Array) -> None:
    y, first, stop = run
    ray, step = _on_row(rays, y)
    for column in range(first, stop):
        x = np.uint64(column)
        dx, dy, up = _direction(ray, step, column)
        reach, line[_UP, x] = 14000 / (up + 0.15), up
        taps[U, x], taps[V, x] = int(dx * reach), int(dy * reach)
        taps[START, x], taps[BITS, x] = _CLOUDS, LEVELS - 1


@colour_kernel
def _sky(image: Array, run: Run, light: Light, line: Array) -> None:
    y, first, stop = run
    low, high, cloud = _unpacked(light.horizon), _unpacked(light.zenith), _unpacked(light.cloud)
    clear = 1 / (1 + 60 * light.haze_per_m)
    for x in range(np.uint64(first), np.uint64(stop)):
        up, billow = line[_UP, x], line[_BRIGHTNESS, x]
        white = min(max(2.2 * (billow + light.cover - 1.45), 0.0), 1.0) * min(1.0, 7 * up) * clear
        blue = min(1.0, 2.4 * up) * clear * (1 - white)
        pale = 1 - white - blue
        white *= 1.15 - 0.15 * billow
        image[y, x] = _pack(
            low[0] * pale + high[0] * blue + cloud[0] * white,
            low[1] * pale + high[1] * blue + cloud[1] * white,
            low[2] * pale + high[2] * blue + cloud[2] * white,
        )


@colour_kernel
def _aim_at_texture(run: Run, surface: Array, taps: Array, line: Array) -> None:
    y, first, stop = run
    level = _mipmap_level(surface, 0.5 * (first + stop - 1), y)
    start = surface["material"] * LEVEL_STARTS[LEVELS] + LEVEL_STARTS[level]
    u, v, scale = surface["u"], surface["v"], 256 / (1 << level)
    u0, v0 = (u[1] * y + u[2]) * scale, (v[1] * y + v[2]) * scale
    du, dv = u[0] * scale, v[0] * scale
    for column in range(first, stop):
        x = np.uint64(column)
        z = line[_DEPTH, x]
        taps[U, x], taps[V, x] = (
            int((du * column + u0) * z) - 128,
            int((dv * column + v0) * z) - 128,
        )
        taps[START, x], taps[BITS, x] = start, LEVELS - 1 - level


@colour_kernel
def _run_end(winners: Array, first: int) -> int:
    row, stop = winners[first], first + 1
    limit = len(winners) if row < 0 else min(len(winners), first + _RUN)
    while stop < limit and winners[np.uint64(stop)] == row:
        stop += 1
    return stop


@colour_kernel
def _shadow(run: Run, surface: Array, shadow: tuple[Array, Array], line: Array) -> None:
    (y, first, stop), (shadows, m), nudge = run, shadow, surface["nudge"]
    ray, step = _on_row(m, y)
    eye = m[0, 3] + nudge[0], m[1, 3] + nudge[1], m[2, 3] + nudge[2]
    for x in range(first, stop):
        z = line[_DEPTH, np.uint64(x)]
        line[_SUN, np.uint64(x)] = _sunshine(
            shadows,
            eye[0] + z * (ray[0] + step[0] * x),
            eye[1] + z * (ray[1] + step[1] * x),
            eye[2] + z * (ray[2] + step[2] * x),
        )


@colour_kernel
def _blend(image: Array, run: Run, surface: Array, light: Light, line: Array) -> None:
    y, first, stop = run
    shaded, sunlit = _unpacked(surface["shaded"]), _unpacked(surface["sunlit"])
    mirrored, fog = _unpacked(surface["mirrored"]), _unpacked(light.horizon)
    shine, night = surface["shine"], surface["night"]
    for x in range(np.uint64(first), np.uint64(stop)):
        seen, gloss = line[_BRIGHTNESS, x] * line[_CLEAR, x], line[_GLOSS, x] * shine
        matt = seen * (1 - gloss) * (1 + night * line[_LAMPLIGHT, x])
        sun, gloss, mist = matt * line[_SUN, x], seen * gloss, 1 - line[_CLEAR, x]
        image[y, x] = _pack(
            shaded[0] * matt + sunlit[0] * sun + mirrored[0] * gloss + fog[0] * mist,
            shaded[1] * matt + sunlit[1] * sun + mirrored[1] * gloss + fog[1] * mist,
            shaded[2] * matt + sunlit[2] * sun + mirrored[2] * gloss + fog[2] * mist,
        )


@colour_kernel
def shade(
    image: Array,
    buffers: tuple[Array, Array],
    prepared: tuple[Array, Array],
    rays: Array,
    shadow: tuple[Array, Array],
    light: Light,
    texels: Array,
    scratch: Scratch,
    band: tuple[int, int],
) -> None:
    """Colours the rows from band[0] up to band[1].

    `rays` takes (column, row, 1) to the world; the shadow's 3x4 matrix likewise to its map.
    """
    (nearness, winners), (places, surfaces) = buffers, prepared
    width, (line, taps, stops) = winners.shape[1], scratch
    for y in range(band[0], band[1]):
        for x in range(width):
            z = line[_DEPTH, x] = 1.0 / nearness[y, x]
            line[_CLEAR, x] = 1 / (1 + light.haze_per_m * z * (1 + light.haze_per_m * z))
            line[_LAMPLIGHT, x] = 500 / (200 + z * z)  # Street lights and headlamps, near by.
        first = 0
        while first < width:
            row, stop = winners[y, first], _run_end(winners[y], first)
            stops[first] = stop
            if row < 0:
                _aim_at_clouds((y, first, stop), rays, taps, line)
            else:
                _aim_at_texture((y, first, stop), surfaces[places[row]], taps, line)
            first = stop
        sample_row(texels, taps, line[_BRIGHTNESS], line[_GLOSS])
        first = 0
        while first < width:
            row, stop = winners[y, first], int(stops[first])
            run, first = (y, first, stop), stop
            if row < 0:
                _sky(image, run, light, line)
                continue
            surface = surfaces[places[row]]
            if surface["sunlit"][0] > 0:
                _shadow(run, surface, shadow, line)
            _blend(image, run, surface, light, line)
