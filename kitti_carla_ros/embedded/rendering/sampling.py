"""Bilinear texture look-ups for a whole row of pixels.

Only the fetch must go pixel by pixel. Kept apart from it, the arithmetic is vectorised.
"""

from typing import Any

import numpy as np

from kitti_carla_ros.embedded.jit import Array, colour_kernel

# The caller fills in the first four: coordinates in 256ths of a texel, where the texture's level
# starts, and the base 2 logarithm of its side.
TAP_ROWS = 8
U, V, START, BITS, _CORNERS = range(5)
_BOTH = 0xFF00FF  # Brightness and gloss share a word, and are blended at once.


@colour_kernel
def _corner(taps: Array, right: int, down: int, out: Array) -> None:
    for x in range(len(out)):
        bits = taps[BITS, x]
        mask = (1 << bits) - 1
        column, row = ((taps[U, x] >> 8) + right) & mask, ((taps[V, x] >> 8) + down) & mask
        out[x] = taps[START, x] + (row << bits) + column


@colour_kernel
def _mix(a: "np.integer[Any]", b: "np.integer[Any]", share: int) -> np.uint32:
    return np.uint32(a * (256 - share) + b * share)


@colour_kernel
def sample_row(texels: Array, taps: Array, brightness: Array, gloss: Array) -> None:
    for n in range(4):
        corner = taps[_CORNERS + n]
        _corner(taps, n & 1, n >> 1, corner)
        for x in range(len(corner)):
            corner[x] = texels[np.uint32(corner[x])]
    a, b, c, d = taps[_CORNERS], taps[_CORNERS + 1], taps[_CORNERS + 2], taps[_CORNERS + 3]
    for x in range(len(brightness)):
        right, down = taps[U, x] & 255, taps[V, x] & 255
        low, high = _mix(a[x], b[x], right), _mix(c[x], d[x], right)
        both = _mix((low >> 8) & _BOTH, (high >> 8) & _BOTH, down)
        brightness[x] = np.float32(np.int32(both & 0xFFFF)) * np.float32(1 / 32768)
        gloss[x] = np.float32(np.int32(both >> 16)) * np.float32(1 / 65280)
