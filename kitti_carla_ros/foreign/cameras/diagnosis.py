"""Finds the error of calibration that explains a camera's optical flow, if one does."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.foreign.cameras.flow import Deviation, FlowPair, misfit

# Misfits are shares of the flow. A real KITTI pair has 0.055, and clean renderings about 0.01.
_CLOSE_MISFIT = 0.02
_NEAR_MISFIT = 0.07  # below it, only errors near the stated calibration are searched
_GOOD_MISFIT = 0.12
_RIVAL_GAIN = 1.15
_MOST_STEPS = 10


class _Cause(NamedTuple):
    """A kind of error. Its parameters are scaled so that 1 is the least error that counts."""

    deviation: Callable[[Array], Deviation]
    starts: Array  # (N, parameters), for the search far from the stated calibration

    @property
    def directions(self) -> Array:
        """A step of 1 in each parameter, either way."""
        unit = np.eye(self.starts.shape[1])
        return np.vstack([unit, -unit])


def _on_each_axis(*sizes: float) -> Array:
    return np.vstack([sign * size * np.eye(3) for size in sizes for sign in (1, -1)])


# In the order of preference, where two explain the flow equally well.
_CAUSES = {
    "focal": _Cause(lambda x: Deviation(zoom=1.05 ** x[0]), np.arange(-60.0, 60, 3)[:, None]),
    "time": _Cause(lambda x: Deviation(late_s=0.075 * x[0]), np.arange(-12.0, 13)[:, None]),
    "lens": _Cause(lambda x: Deviation(bend=0.05 * x[0]), np.arange(-8.0, 9, 2)[:, None]),
    "rotation": _Cause(lambda x: Deviation(rotvec_deg=3 * x), _on_each_axis(4, 8, 15, 30, 45, 60)),
    "position": _Cause(lambda x: Deviation(position_m=x), _on_each_axis(2)),
    "baseline": _Cause(lambda x: Deviation(travel=1.1 ** x[0]), np.arange(-24.0, 25, 3)[:, None]),
    "poses": _Cause(lambda x: Deviation(travel=1.05 ** x[0], turn=1.05 ** x[1]), np.zeros((1, 2))),
}


class Finding(NamedTuple):
    misfit: float  # as calibrated; infinite if that cannot be measured
    cause: str = ""  # a key of `_CAUSES`, or empty if none explains it
    deviation: Deviation = Deviation()
    corrected_misfit: float = math.inf

    @property
    def confirmed(self) -> bool:
        return not self.cause and self.misfit < _GOOD_MISFIT


def diagnose(
    flows: Iterator[FlowPair], stereo: bool, has_poses: bool, most_misfit: float
) -> Finding:
    """Fits each kind of error in turn. One counts if it is large, and cuts the misfit well."""
    names = [name for name in _CAUSES if name not in ("poses", "" if stereo else "baseline")]
    if not has_poses:  # then the scan is skewed, and of another instant than the images
        names = [name for name in names if name not in ("time", "position")]
    # One pair is enough if it fits closely, and better than with any error. That saves most time.
    pairs = list(islice(flows, 1))
    if (stated := misfit(pairs, Deviation())) < _CLOSE_MISFIT and not any(
        misfit(pairs, cause.deviation(x)) < 0.98 * stated
        for cause in map(_CAUSES.__getitem__, names)
        for x in cause.directions
    ):
        return Finding(stated)
    pairs += flows
    if (stated := misfit(pairs, Deviation())) > most_misfit:
        return Finding(stated)
    if math.isinf(stated):  # too long a focal length leaves no points in view
        names = ["focal"] if pairs else []
    fits = {name: _fit(pairs, _CAUSES[name], stated) for name in names}
    best = min((score for score, _ in fits.values()), default=math.inf)
    # The more a fit leaves unexplained, and the fewer its points, the more it must have gained.
    points = sum(len(pair.compared(Deviation())) for pair in pairs)
    gains = stated > best * (1.25 + 10 * best + 5 / math.sqrt(points + 1))
    if not gains or best > (_NEAR_MISFIT if math.isinf(stated) else _GOOD_MISFIT):
        return Finding(stated)
    # Odometry that is off by some percent must not be blamed on the camera.
    if not stereo and _fit(pairs, _CAUSES["poses"], stated)[0] < best * _RIVAL_GAIN:
        return Finding(stated)
    name = next(name for name, (score, _) in fits.items() if score <= best * _RIVAL_GAIN)
    score, x = fits[name]
    if np.linalg.norm(x) < 1:
        return Finding(stated)
    return Finding(stated, name, _CAUSES[name].deviation(x), score)


def _fit(pairs: Sequence[FlowPair], cause: _Cause, stated: float) -> tuple[float, Array]:
    """The least misfit and its parameters, by compass search: a median has no useful gradient."""

    def best_of(candidates: Array) -> tuple[float, Array]:
        scores = [misfit(pairs, cause.deviation(x)) for x in candidates]
        return min(scores), candidates[np.argmin(scores)]

    best, x = stated, np.zeros(cause.starts.shape[1])
    if stated > _NEAR_MISFIT:
        best, x = best_of(np.vstack([x, cause.starts]))
    for size in (1, 0.5, 0.25, 0.125):
        for _ in range(_MOST_STEPS):
            if (step := best_of(x + size * cause.directions))[0] >= best:
                break
            best, x = step
        if not x.any():
            break
    return best, x
