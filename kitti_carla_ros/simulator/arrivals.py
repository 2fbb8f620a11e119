"""The messages of a camera or radar, which the server fires by a countdown of its own.

The mean rate holds, but a single firing may be a tick off, and an image may be lost.
"""

import math
from typing import Any

from kitti_carla_ros.simulator.ticker import Inbox, Ticker
from kitti_carla_ros.system.clock import awake_s

SLIP_TICKS = 2  # by which the step between two firings may miss the period


class Arrivals:
    def __init__(self, ticker: Ticker, inbox: Inbox, period_ticks: float) -> None:
        self._ticker, self._inbox, self.period_ticks = ticker, inbox, period_ticks
        # The message itself, because its `raw_data` does not keep the bytes alive.
        self.messages: dict[int, Any] = {}  # by frame
        self.frames: list[int] = []  # of the latest firings, also of those that were lost

    @property
    def latest(self) -> int:
        return self.frames[-1] if self.frames else -1

    def collect(self, from_frame: int, deadline: float) -> bool:
        """Empties the inbox, and waits until `from_frame` or a later one has come."""
        while not self._inbox.empty() or self.latest < from_frame:
            left_s = deadline - awake_s() if self._inbox.empty() else 1.0
            if (message := self._ticker.receive(self._inbox, left_s)) is None:
                return False
            frame = message.frame
            while self.frames and frame - self.latest >= 1.5 * self.period_ticks + 0.5:
                self._note_lost()
            # One that was given up for lost has come after all.
            if self.latest not in self.messages and frame - self.latest < self.period_ticks / 2:
                self.frames[-1:] = []
            self.messages[frame] = message
            self.frames = sorted({*self.frames, frame})
        return True

    def once_in(self, sweep: range, middle: int, ticked: int, timeout_s: float) -> list[int] | None:
        """The frame nearest `middle`, for a sensor that fires once a sweep. See `all_in`."""
        last = ticked >= sweep[-1]
        self.collect(sweep.start, awake_s() + timeout_s * last)
        if mine := [frame for frame in self.messages if frame in sweep]:
            return [min(mine, key=lambda frame: abs(frame - middle))]
        return [middle] if last else None

    def all_in(self, sweep: range, ticked: int, timeout_s: float) -> list[int] | None:
        """The frames of a sweep on which it fired. None while one more may still be among them.

        `ticked` is the latest frame that the server has made. One that `messages` lacks was lost.
        """
        self.collect(0, deadline=0)
        shortest = max(1, math.floor(self.period_ticks) - SLIP_TICKS)
        while self.latest + shortest < sweep.stop:
            overdue = self.latest + math.ceil(self.period_ticks) + SLIP_TICKS
            if ticked < max(overdue, sweep[-1]):
                return None
            if not self.collect(self.latest + 1, awake_s() + timeout_s):
                self._note_lost()
        return [frame for frame in self.frames if frame in sweep]

    def nearest(self, frame: int) -> Any:
        """The message of the same firing as another stream's at that frame, or None."""
        own = min(self.messages, key=lambda other: abs(other - frame), default=math.inf)
        return self.messages[int(own)] if abs(own - frame) <= self.period_ticks / 2 else None

    def forget_before(self, frame: int) -> None:
        self.messages = {own: message for own, message in self.messages.items() if own >= frame}
        self.frames = [own for own in self.frames[:-1] if own >= frame] + self.frames[-1:]

    def _note_lost(self) -> None:
        self.frames.append(self.latest + round(self.period_ticks))
