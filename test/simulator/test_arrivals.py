"""Each firing goes to its own sweep, and a lost one is named there, however late they come."""

from types import SimpleNamespace

import pytest

from kitti_carla_ros.simulator.arrivals import Arrivals
from kitti_carla_ros.simulator.ticker import Inbox


class SlowServer:
    """Delivers a message only when it is waited for, and only once its frame has been made."""

    def __init__(self, frames):
        self.unsent, self.ticked = list(frames), 0

    def receive(self, inbox, timeout_s):
        if timeout_s > 0 and self.unsent and self.unsent[0] <= self.ticked:
            return SimpleNamespace(frame=self.unsent.pop(0))
        return None


@pytest.mark.parametrize("period", [1, 3.333, 5, 10, 25])
@pytest.mark.parametrize("lost_number", [None, 3, 4])
def test_firings_are_sorted_into_sweeps_of_ten_ticks(period, lost_number):
    fired = [round(n * period) for n in range(round(200 / period))]
    server = SlowServer(frame for n, frame in enumerate(fired) if n != lost_number)
    arrivals, found, lost = Arrivals(server, Inbox(), period), [], []
    assert arrivals.collect(0, deadline=float("inf"))
    for first in range(0, 150, 10):
        server.ticked = max(server.ticked, first + 5)
        while (frames := arrivals.all_in(range(first, first + 10), server.ticked, 9)) is None:
            server.ticked += 1
        assert server.ticked < first + 15
        found += [frame for frame in frames if frame in arrivals.messages]
        lost += [frame for frame in frames if frame not in arrivals.messages]
        arrivals.forget_before(first + 8)
    assert found == [frame for n, frame in enumerate(fired) if frame < 150 and n != lost_number]
    assert lost == pytest.approx([] if lost_number is None else [fired[lost_number]], abs=1)
