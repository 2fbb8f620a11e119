"""What the pipeline needs of a middleware. A ROS node provides it, and so can a test."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from kitti_carla_ros.settings.rig import RigSettings

NAP_S, LONGEST_NAP_S = 0.002, 0.02


class Qos(NamedTuple):
    depth: int
    kept: bool = False  # transient local: a subscriber gets the history however late it comes
    reliable: bool = True


class Publisher(Protocol):
    def publish(self, data: bytes) -> None: ...

    def get_subscription_count(self) -> int: ...


class Bus(Protocol):
    """Topics of CDR bytes, which are polled."""

    interrupted: bool  # asked to stop; each node decides how to end

    def publisher(self, topic: str, msgtype: str, qos: Qos) -> Publisher: ...

    def flush(self, publisher: Publisher, timeout_s: float) -> None:
        """Waits until its subscribers have all that it sent."""

    def listen(self, topic: str, msgtype: str, qos: Qos, callback: Callable[[bytes], None]) -> None:
        """Subscribes. The callback runs in `poll`."""

    def poll(self) -> bool:
        """Runs the callbacks of what has arrived, and returns whether anything had."""

    def step(self, nap_s: float = NAP_S, longest_s: float = LONGEST_NAP_S) -> bool:
        """Polls, and naps if there was nothing to do. The nap grows with the silence."""

    def now_s(self) -> float:
        """A clock that stands while the process is suspended."""

    def resolve(self, topic: str) -> str:
        """A topic's full name, after the namespace and remapping."""

    def publishers(self, topic: str) -> list[str]:
        """The nodes that publish on a topic."""

    def loss_risk(self, rig: RigSettings) -> str:
        """Who is likely to lose this rig's sweeps, with the cure. Empty if nobody is."""
