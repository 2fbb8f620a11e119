"""Casts a LiDAR's uneven beams with CARLA's LiDARs, whose channels are always evenly spaced.

The beams are split into groups. Each is one CARLA LiDAR, on some of whose channels they lie.
"""

import functools
from typing import NamedTuple

import numpy as np

# A channel that no beam uses costs rays, and a further LiDAR costs a message on every tick.
_MOST_UNUSED_CHANNELS = 16


class BeamGroup(NamedTuple):
    """One CARLA LiDAR."""

    upper_deg: float
    lower_deg: float
    rings: tuple[int, ...]  # of each channel from the top: 0 is the lowest beam, -1 is unused
    error_deg: float  # the furthest that a beam lies from its channel


@functools.cache
def beam_groups(elevations_deg: tuple[float, ...], tolerance_deg: float) -> tuple[BeamGroup, ...]:
    """Groups the beams from the top down, each group as large as the tolerance allows."""
    left = sorted(elevations_deg, reverse=True)
    groups = []
    while len(left) > 1:
        fits = (_fit(left, count, tolerance_deg) for count in range(len(left), 1, -1))
        groups.append(next(group for group in fits if group))  # any two beams fit
        left = left[sum(ring >= 0 for ring in groups[-1].rings) :]
    if left:  # a LiDAR needs two channels, and the one above is surely in range
        groups.append(BeamGroup(groups[-1].lower_deg, left[0], (-1, 0), 0.0))
    return tuple(groups)


def _fit(falling_deg: list[float], count: int, tolerance_deg: float) -> BeamGroup | None:
    """The group with the fewest channels that holds the top `count` beams, if any do."""
    beams = np.array(falling_deg[:count])
    steps = np.arange(count - 1, count + _MOST_UNUSED_CHANNELS)
    spacing_deg = (beams[0] - beams[-1]) / steps[:, None]
    places = (beams[0] - beams) / spacing_deg
    channels = np.rint(places).astype(int)
    errors_deg = (np.abs(places - channels) * spacing_deg).max(axis=1)
    usable = (errors_deg <= tolerance_deg + 1e-9) & (np.diff(channels) > 0).all(axis=1)
    if not usable.any():
        return None
    best = usable.argmax()
    rings = np.full(steps[best] + 1, -1)
    rings[channels[best]] = len(falling_deg) - 1 - np.arange(count)
    return BeamGroup(
        falling_deg[0], falling_deg[count - 1], tuple(rings.tolist()), float(errors_deg[best])
    )
