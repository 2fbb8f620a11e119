"""Scan patterns that do not repeat, and how one of CARLA's spinning LiDARs casts them.

Seen from the right axis, a Livox's lasers turn at a steady rate while their elevation swings. So
CARLA's LiDAR, the scanner, turns about that axis at that rate with many channels, and of each
column only the channel nearest to each laser is kept.

The rates and amplitudes are fitted to the tables of Livox's own simulator, livox_laser_simulation.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from kitti_carla_ros.core.beams import BeamGroup
from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.core.quaternions import Quat, quat_of_rpy

# From times and azimuths to the lasers' middle elevation, the elevation from one laser to the
# next, and how far the field reaches from its middle. All are the scanner's, and in degrees.
_Trace = Callable[[Array, Array], tuple[Array, Array, Array | float]]


@dataclass(frozen=True)
class Pattern:
    lasers: int
    quat_lidar_scanner: Quat
    turn_hz: float  # clockwise about the scanner's z axis
    upper_deg: float  # of the scanner's channels. Beyond 90 they lie on the far side of its axis
    lower_deg: float
    trace: _Trace

    def scanner(self, tolerance_deg: float) -> BeamGroup:
        """The CARLA LiDAR that has a channel within the tolerance of every elevation."""
        span_deg = self.upper_deg - self.lower_deg
        channels = math.ceil(span_deg / (2 * tolerance_deg)) + 1
        channels += channels % 2  # or one may lie on the axis, where a hit has no azimuth
        error_deg = span_deg / (channels - 1) / 2
        return BeamGroup(self.upper_deg, self.lower_deg, (-1,) * channels, error_deg)

    def channels_at(self, times_s: Array, azimuths_rad: Array, channels: int) -> Array:
        """(columns, lasers): the channel that stands for each laser, counted from the top."""
        middle_deg, spacing_deg, reach_deg = self.trace(times_s, azimuths_rad)
        step_deg, centre = (self.upper_deg - self.lower_deg) / (channels - 1), (channels - 1) / 2
        # Where the lasers' paths cross they stay a channel apart, so that no hit is used twice.
        spacing = np.copysign(np.maximum(np.abs(spacing_deg) / step_deg, 1 + 1e-9), spacing_deg)
        offsets = np.outer(spacing, np.arange(self.lasers) - (self.lasers - 1) / 2)
        room = np.floor(reach_deg / step_deg + 0.5 + 1e-9) - 0.5 - np.abs(offsets[:, 0])
        middle = ((self.upper_deg - middle_deg) / step_deg - centre).clip(-room, room)
        return np.asarray(np.rint(centre + middle[:, None] - offsets).astype(np.int64))


def _mid_360(times_s: Array, azimuths_rad: Array) -> tuple[Array, Array, float]:
    """A helix that runs down the field and up again ten times a second."""
    nod = math.tau * 10.0 * times_s
    first, second, third = np.cos(nod), np.cos(2 * nod), np.cos(3 * nod)
    middle_deg = 20.2 + 23.5 * first + 1.3 * second + 2.35 * third
    # The row of lasers turns with the mirror: it is upright at the sides, and about level ahead.
    spacing_deg = (1.7 + 0.4 * first + 0.6 * second) * np.sin(azimuths_rad)
    return middle_deg, spacing_deg - 0.9 * np.sin(nod) * np.cos(azimuths_rad), 29.5


def _avia(times_s: Array, azimuths_rad: Array) -> tuple[Array, Array, Array]:
    """The rosette of two opposed prisms: a swing through the optical axis, whose plane turns."""
    swing = math.tau * 86.175 * times_s
    radius_deg = 31.9 * np.cos(swing) + 3.2 * np.cos(3 * swing)
    # The lasers stand in an upright row, and a column runs along the radius. So each laser is put
    # where the column crosses its path. Near the axis it runs beside the paths, which then merge.
    sin, cos = np.sin(azimuths_rad), np.cos(azimuths_rad)
    along_deg = (0.65 + 0.7 * (radius_deg / 35.1) ** 2) * sin
    across_deg = 93 * np.sin(swing) * radius_deg / (radius_deg**2 + 13.0**2) * cos
    return 90 - radius_deg, across_deg - along_deg, 35.1 + 3.6 * np.abs(sin)


_FORWARD = quat_of_rpy(math.pi / 2, 0, math.pi / 2)  # z ahead and x to the left
PATTERNS = {
    "livox-mid360": Pattern(4, quat_of_rpy(0, 0, 0), 182.41, 52.0, -7.0, _mid_360),
    "livox-avia": Pattern(6, _FORWARD, 45.375, 128.6, 51.4, _avia),
}
