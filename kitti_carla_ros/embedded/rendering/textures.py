"""Procedural tiling textures, one a material, with their mipmaps.

A texel holds brightness (128 leaves the colour as it is) in its low half and gloss, the share of
glass or puddle, in its high half, so that one integer operation interpolates both.
"""

from functools import cache

import cv2
import numpy as np

from kitti_carla_ros.embedded.jit import Array
from kitti_carla_ros.embedded.world.mesh import Material
from kitti_carla_ros.embedded.world.props import BAY_M

SIZE = 512
LEVELS = 10
LEVEL_STARTS = np.cumsum([0] + [(SIZE >> level) ** 2 for level in range(LEVELS)])

_TILE_M = {
    Material.ASPHALT: 9.0,
    Material.PAVING: 8.0,
    Material.GRASS: 17.0,
    Material.FOLIAGE: 11.0,
    Material.PLASTER: 4 * BAY_M,
    Material.BRICK: 4 * BAY_M,
    Material.OFFICE: 4 * BAY_M,
    Material.TILES: 9.0,
}
TEXELS_PER_M = np.array([SIZE / _TILE_M.get(material, 6.0) for material in Material])


def _noise(rng: np.random.Generator, slope: float) -> Array:
    """Noise of unit variance. Slope 1 has equal contrast at all scales, for stereo matching."""
    frequency = np.hypot(np.fft.fftfreq(SIZE)[:, None], np.fft.rfftfreq(SIZE))
    frequency[0, 0] = np.inf
    field = np.fft.irfft2(np.fft.rfft2(rng.normal(size=(SIZE, SIZE))) / frequency**slope)
    return np.asarray(field / field.std())


def _blocks(rng: np.random.Generator, width: int, height: int, joint: float) -> Array:
    """Bricks, slabs or tiles in a running bond, each with a shade of its own."""
    y, x = np.mgrid[:SIZE, :SIZE]
    x = (x + y // height % 2 * (width // 2)) % SIZE
    shades = rng.normal(1, 0.06, (SIZE // height, SIZE // width))[y // height, x // width]
    return np.where((y % height == 0) | (x % width == 0), joint, shades)


def _facade(
    rng: np.random.Generator, wall: Array, grain: Array, half_width: int, sill: int, head: int
) -> tuple[Array, Array]:
    """Four floors of four windows, with blinds drawn to different heights. Rows run upwards."""
    brightness, gloss, bay = wall.copy(), np.zeros_like(wall), SIZE // 4
    for floor in range(0, SIZE, bay):
        brightness[floor : floor + 4] *= 0.8
        for middle in range(bay // 2, SIZE, bay):
            left, right, low, high = (
                middle - half_width,
                middle + half_width,
                floor + sill,
                floor + head,
            )
            brightness[low - 6 : low - 3, left - 5 : right + 5] *= 0.55
            brightness[low - 3 : high + 3, left - 3 : right + 3] = 1.2
            blind = high - int(rng.choice([0, 0, 12, 30]))
            for x0, x1 in (left, middle - 1), (middle + 1, right):
                pane = np.s_[low:high, x0:x1]
                brightness[pane] = rng.uniform(0.55, 1.3) * (1 + 0.16 * grain[pane])
                gloss[low:blind, x0:x1] = 1
                gloss[blind:high, x0:x1] = 0.4
    return brightness, gloss


@cache
def textures() -> Array:
    """A row for each material: level 0, then each smaller level."""
    rng = np.random.default_rng(2)
    grain, mottle, billow = (_noise(rng, slope) for slope in (0.75, 1.05, 1.7))
    matt, puddles = np.zeros_like(grain), np.clip(0.5 + 0.45 * billow, 0.15, 1)
    wall = 1 + 0.045 * grain + 0.04 * mottle
    layers = {
        Material.ASPHALT: (1 + 0.1 * grain + 0.045 * mottle, puddles),
        Material.PAVING: (_blocks(rng, 32, 32, 0.7) * wall, 0.5 * puddles),
        Material.GRASS: (1 + 0.17 * grain + 0.08 * mottle, matt),
        Material.FOLIAGE: (1 + 0.3 * np.tanh(1.5 * grain) + 0.14 * mottle, matt),
        Material.PLAIN: (wall, matt),
        Material.PLASTER: _facade(rng, wall, mottle, 26, 40, 102),
        Material.BRICK: _facade(rng, _blocks(rng, 16, 4, 1.15) * wall, mottle, 22, 36, 104),
        Material.OFFICE: _facade(rng, wall, mottle, 56, 30, 112),
        Material.TILES: (_blocks(rng, 16, 16, 0.65) * wall, matt),
        Material.PAINT: (1 + 0.03 * grain + 0.04 * mottle, matt + 0.1),
        Material.GLASS: (1 + 0.12 * mottle, matt + 0.75),
        Material.LAMP: (matt + 1, matt),
        Material.CLOUD: (1 + 0.3 * billow, matt),
    }
    return np.stack([_pyramid(*layers[material]) for material in Material])


def _pyramid(brightness: Array, gloss: Array) -> Array:
    level = np.stack([brightness * 128, gloss * 255], axis=-1).astype(np.float32)
    texels = []
    for size in SIZE >> np.arange(LEVELS):
        level = cv2.resize(level, (int(size), int(size)), interpolation=cv2.INTER_AREA)
        whole = np.clip(level + 0.5, 0, 255).astype(np.uint32).reshape(-1, 2)
        texels.append(whole[:, 0] | whole[:, 1] << 16)
    return np.concatenate(texels)
