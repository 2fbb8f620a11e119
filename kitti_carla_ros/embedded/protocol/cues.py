"""Tick cues: when a synchronous world may tick."""

import numpy as np

from kitti_carla_ros.embedded.faults import Faults


class Cues:
    """Counts the ticks that clients have asked for.

    Each cue allows one tick, and an asynchronous world saves them up, as CARLA 0.9.16 does.
    """

    def __init__(self, faults: Faults) -> None:
        self._collapsed = faults.collapsed_cues
        self.waiting = 0

    def add(self, step_s: float) -> None:
        if self._collapsed:
            # Later builds set a target time instead, which a float32 step can fall short of.
            self.waiting = 1 + (float(np.float32(step_s)) < step_s)
        else:
            self.waiting += 1
