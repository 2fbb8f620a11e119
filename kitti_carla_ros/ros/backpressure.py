"""How the bridge and the nodes it feeds keep in step.

Each consumer acknowledges the sweeps it has dealt with, and the bridge runs only a window ahead of
the slowest. DDS itself never blocks, so no viewer can stall a recording.
"""

import logging
import os
import socket
from collections.abc import Sequence

from pydantic import BaseModel
from rclpy.duration import Duration
from std_msgs.msg import String

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.recording import topics
from kitti_carla_ros.recording.records import EndRecord, StartRecord, parse_run_record
from kitti_carla_ros.ros.runtime import NAP_S, Runtime, transient_local_qos
from kitti_carla_ros.system.clock import awake_s, just_resumed

log = logging.getLogger(__name__)

_ACKS = "internal/acks"
_DISCOVERY_S = 60.0
# After Ctrl-C or the bridge's last word, how long a silent stream is still waited for.
_QUIET_S = 5.0


class _Ack(BaseModel):
    run: str
    node: str
    sweeps: int = -1  # 0 once it has subscribed to the data
    done: bool = False
    interrupted: bool = False  # a signal to any node ends the whole drive
    stop: str = ""  # why the drive should end early


def claim_domain(runtime: Runtime) -> socket.socket:
    """Two sources of /clock and /tf in one domain would mix. Keep the result open."""
    domain = os.environ.get("ROS_DOMAIN_ID") or "0"
    claim = socket.socket(socket.AF_UNIX)
    try:
        # An abstract name is taken at once, and goes with the process however that ends.
        claim.bind(f"\0kitti_carla/domain/{domain}")
    except OSError:
        raise _domain_taken(domain) from None
    require_no_other_clock(runtime)
    return claim


def require_no_other_clock(runtime: Runtime) -> None:
    """Refuses a domain in which /clock is taken.

    This finds bridges on other machines, which only discovery reveals. Call it before publishing.
    """
    if runtime.node.count_publishers("/clock"):
        raise _domain_taken(os.environ.get("ROS_DOMAIN_ID") or "0")


def _domain_taken(domain: str) -> KittiCarlaError:
    return KittiCarlaError(
        f"another bridge or bag player is running in ROS domain {domain}, and their data would "
        "mix. Stop it, or give this run another ROS_DOMAIN_ID."
    )


class Producer:
    """The bridge's side."""

    def __init__(self, runtime: Runtime, run: str, consumers: Sequence[str]) -> None:
        self._runtime, self.run = runtime, run
        self._acks: dict[str, _Ack | None] = dict.fromkeys(consumers)
        self._records = runtime.node.create_publisher(
            String, topics.RECORDING, transient_local_qos(topics.RECORDING_SPEC.depth)
        )
        self._checked_at = awake_s()
        self.started = False
        runtime.subscribe(String, _ACKS, self._on_ack, transient_local_qos(32))

    def wait_for_consumers(self) -> bool:
        """Waits until every consumer has announced itself. False if interrupted."""
        deadline = awake_s() + _DISCOVERY_S
        while absent := [name for name, ack in self._acks.items() if ack is None]:
            if self._runtime.interrupted:
                return False
            if awake_s() > deadline:
                raise KittiCarlaError(
                    f"found no {' and no '.join(absent)} in {_DISCOVERY_S:.0f} s. Start the nodes "
                    "in one namespace and ROS_DOMAIN_ID, or list those you run as `consumers`. "
                    "Zenoh also needs its router: `ros2 run rmw_zenoh_cpp rmw_zenohd`. "
                    "`kitti-carla doctor` tests the middleware."
                )
            self._runtime.step()
        return True

    def start(self, record: StartRecord) -> None:
        self._records.publish(String(data=record.model_dump_json()))
        self.started = True

    def acknowledged(self) -> int | None:
        """Sweeps that every consumer has dealt with; None with no consumers.

        Raises if one has asked to stop, or is gone.
        """
        acks = [ack for ack in self._acks.values() if ack is not None]
        for ack in acks:
            if ack.stop:
                raise KittiCarlaError(f"the {ack.node} stopped the drive: {ack.stop}")
        if awake_s() - self._checked_at > 1:
            self._checked_at = awake_s()
            if gone := self._gone():
                raise KittiCarlaError(f"the {gone[0]} has vanished; its own output says why.")
        return min((ack.sweeps for ack in acks), default=None)

    def end(self, record: EndRecord) -> None:
        """Stays until the consumers have everything, since lost packets are resent from here."""
        if not self.started:
            return
        self._records.publish(String(data=record.model_dump_json()))
        deadline = awake_s() + _QUIET_S
        while waiting := {name for name, ack in self._acks.items() if ack and not ack.done}:
            self._runtime.step()
            impatient = self._runtime.interrupted or record.outcome != "complete"
            if waiting <= set(self._gone()) or (impatient and awake_s() > deadline):
                return

    def end_at_once(self, record: EndRecord) -> None:
        """Publishes the end record without waiting for the consumers. Safe from any thread."""
        if self.started:
            self._records.publish(String(data=record.model_dump_json()))
            self._records.wait_for_all_acked(Duration(seconds=2))

    def _gone(self) -> list[str]:
        if just_resumed():
            return []
        node = self._runtime.node
        present = node.get_publishers_info_by_topic(node.resolve_topic_name(_ACKS))
        # Counted, not named: users can rename nodes, and discovery learns names late.
        expected = [name for name, ack in self._acks.items() if ack and not ack.done]
        names = {publisher.node_name for publisher in present}
        return (
            [name for name in expected if name not in names] if len(present) < len(expected) else []
        )

    def _on_ack(self, message: String) -> None:
        ack = _Ack.model_validate_json(message.data)
        if ack.run in ("", self.run) and ack.node in self._acks:
            self._acks[ack.node] = ack
            Runtime.interrupted |= ack.interrupted


class Consumer:
    """The accumulator's and the recorder's side."""

    def __init__(self, runtime: Runtime, name: str, run: str) -> None:
        self._runtime = runtime
        self._ack = _Ack(run=run, node=name)
        self._start: StartRecord | None = None
        self.end: EndRecord | None = None
        self._heard_at = self._checked_at = awake_s()
        self._bridge_gone = False
        self._acks = runtime.node.create_publisher(String, _ACKS, transient_local_qos(1))
        runtime.subscribe(String, topics.RECORDING, self._on_record, transient_local_qos(8))
        self._send()

    def wait_for_start(self) -> StartRecord | None:
        """Waits for the start record. None if interrupted first."""
        while self._start is None and not self._runtime.interrupted:
            self._runtime.step()
        self._heard_at = awake_s()
        return self._start

    def listen(self, sweeps_done: int, nap_s: float = NAP_S) -> bool:
        """Acknowledges, and takes what has arrived. False once nothing more is to be expected."""
        if (sweeps_done, self._runtime.interrupted) != (self._ack.sweeps, self._ack.interrupted):
            self._ack.sweeps, self._ack.interrupted = sweeps_done, self._runtime.interrupted
            self._send()
        if self._runtime.step(nap_s):
            self._heard_at = awake_s()
            return True
        if self.end is not None and sweeps_done >= self.end.sweeps:
            return False
        now = awake_s()
        if now - self._checked_at > 1 and not just_resumed():
            self._checked_at = now
            node = self._runtime.node
            self._bridge_gone = not node.count_publishers(node.resolve_topic_name(topics.RECORDING))
        ending = self.end is not None or self._runtime.interrupted or self._bridge_gone
        return not ending or now - self._heard_at < _QUIET_S

    def request_stop(self, reason: str) -> None:
        if not self._ack.stop:
            self._ack.stop = reason
            self._send()

    def leave(self) -> None:
        self._ack.done = True
        self._send()
        self._acks.wait_for_all_acked(Duration(seconds=1))

    def _send(self) -> None:
        self._acks.publish(String(data=self._ack.model_dump_json()))

    def _on_record(self, message: String) -> None:
        record = parse_run_record(message.data)
        if record is None or self._ack.run not in ("", record.run):
            return
        if isinstance(record, StartRecord):
            self._start, self._ack.run = record, record.run
        else:
            self.end = record
