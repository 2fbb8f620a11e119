"""How the bridge and the nodes it feeds keep in step.

Each consumer acknowledges the sweeps it has dealt with, and the bridge runs only a window ahead of
the slowest. DDS itself never blocks, so no viewer can stall a recording.
"""

from collections.abc import Sequence

from pydantic import BaseModel

from kitti_carla_ros.bags import cdr
from kitti_carla_ros.core import topics
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.pipeline.bus import NAP_S, Bus, Qos
from kitti_carla_ros.recorded.records import EndRecord, StartRecord, parse_run_record
from kitti_carla_ros.recorded.topics import RECORDING_SPEC, STRING
from kitti_carla_ros.settings.drive import Settings
from kitti_carla_ros.settings.rig import RigSettings
from kitti_carla_ros.system.clock import just_resumed

_ACKS, _ANNOUNCEMENTS = "internal/acks", "internal/settings"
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


class _Announcement(BaseModel):
    """A drive's settings, sent before its world is loaded so that the other nodes can prepare."""

    run: str
    settings: Settings


def _encoded(record: BaseModel) -> bytes:
    return cdr.encode_string(record.model_dump_json())


def announced_settings(bus: Bus, run: str) -> Settings | None:
    """Waits for the settings of that run, or of any if it is empty. None if interrupted first."""
    heard: list[Settings] = []

    def hear(data: bytes) -> None:
        announcement = _Announcement.model_validate_json(cdr.decode_string(data))
        if run in ("", announcement.run):
            heard.append(announcement.settings)

    bus.listen(_ANNOUNCEMENTS, STRING, Qos(8, kept=True), hear)
    while not heard and not bus.interrupted:
        bus.step()
    return heard[0] if heard else None


def expected_rig(bus: Bus, run: str) -> RigSettings:
    """The rig of a launched run. Without one nobody may announce it, so the default is taken."""
    return ((announced_settings(bus, run) if run else None) or Settings()).rig


class Producer:
    """The bridge's side."""

    def __init__(self, bus: Bus, run: str, consumers: Sequence[str], settings: Settings) -> None:
        self._bus, self.run = bus, run
        self._acks: dict[str, _Ack | None] = dict.fromkeys(consumers)
        qos = Qos(RECORDING_SPEC.depth, kept=True)
        self._records = bus.publisher(topics.RECORDING, STRING, qos)
        self._checked_at = bus.now_s()
        self.started = False
        bus.listen(_ACKS, STRING, Qos(32, kept=True), self._on_ack)
        announcement = _Announcement(run=run, settings=settings)
        bus.publisher(_ANNOUNCEMENTS, STRING, qos).publish(_encoded(announcement))

    def wait_for_consumers(self) -> bool:
        """Waits until every consumer has announced itself. False if interrupted."""
        deadline = self._bus.now_s() + _DISCOVERY_S
        while absent := [name for name, ack in self._acks.items() if ack is None]:
            if self._bus.interrupted:
                return False
            if self._bus.now_s() > deadline:
                raise KittiCarlaError(
                    f"found no {' and no '.join(absent)} in {_DISCOVERY_S:.0f} s. Start the nodes "
                    "in one namespace and ROS_DOMAIN_ID, or list those you run as `consumers`. "
                    "Zenoh also needs its router: `ros2 run rmw_zenoh_cpp rmw_zenohd`. "
                    "`kitti-carla doctor` tests the middleware."
                )
            self._bus.step()
        return True

    def start(self, record: StartRecord) -> None:
        self._records.publish(_encoded(record))
        self.started = True

    def acknowledged(self) -> int | None:
        """Sweeps that every consumer has dealt with; None with no consumers.

        Raises if one has asked to stop, or is gone.
        """
        acks = [ack for ack in self._acks.values() if ack is not None]
        for ack in acks:
            if ack.stop:
                raise KittiCarlaError(f"the {ack.node} stopped the drive: {ack.stop}")
        if self._bus.now_s() - self._checked_at > 1:
            self._checked_at = self._bus.now_s()
            if gone := self._gone():
                raise KittiCarlaError(f"the {gone[0]} has vanished; its own output says why.")
        return min((ack.sweeps for ack in acks), default=None)

    def end(self, record: EndRecord) -> None:
        """Stays until the consumers have everything, since lost packets are resent from here."""
        if not self.started:
            return
        self._records.publish(_encoded(record))
        deadline = self._bus.now_s() + _QUIET_S
        while waiting := {name for name, ack in self._acks.items() if ack and not ack.done}:
            self._bus.step()
            impatient = self._bus.interrupted or record.outcome != "complete"
            if waiting <= set(self._gone()) or (impatient and self._bus.now_s() > deadline):
                return

    def end_at_once(self, record: EndRecord) -> None:
        """Publishes the end record without waiting for the consumers. Safe from any thread."""
        if self.started:
            self._records.publish(_encoded(record))
            self._bus.flush(self._records, 2.0)

    def _gone(self) -> list[str]:
        if just_resumed():
            return []
        present = self._bus.publishers(_ACKS)
        # Counted, not named: users can rename nodes, and discovery learns names late.
        expected = [name for name, ack in self._acks.items() if ack and not ack.done]
        return [name for name in expected if name not in present and len(present) < len(expected)]

    def _on_ack(self, data: bytes) -> None:
        ack = _Ack.model_validate_json(cdr.decode_string(data))
        if ack.run in ("", self.run) and ack.node in self._acks:
            self._acks[ack.node] = ack
            self._bus.interrupted |= ack.interrupted


class Consumer:
    """The accumulator's and the recorder's side."""

    def __init__(self, bus: Bus, name: str, run: str) -> None:
        self._bus = bus
        self._ack = _Ack(run=run, node=name)
        self._start: StartRecord | None = None
        self.end: EndRecord | None = None
        self._heard_at = self._checked_at = self._bus.now_s()
        self._bridge_gone = False
        self._acks = bus.publisher(_ACKS, STRING, Qos(1, kept=True))
        bus.listen(topics.RECORDING, STRING, Qos(8, kept=True), self._on_record)
        self._send()

    def wait_for_start(self) -> StartRecord | None:
        """Waits for the start record. None if interrupted first."""
        while self._start is None and not self._bus.interrupted:
            self._bus.step()
        self._heard_at = self._bus.now_s()
        return self._start

    def listen(self, sweeps_done: int, nap_s: float = NAP_S) -> bool:
        """Acknowledges, and takes what has arrived. False once nothing more is to be expected."""
        if (sweeps_done, self._bus.interrupted) != (self._ack.sweeps, self._ack.interrupted):
            self._ack.sweeps, self._ack.interrupted = sweeps_done, self._bus.interrupted
            self._send()
        if self._bus.step(nap_s):
            self._heard_at = self._bus.now_s()
            return True
        if self.end is not None and sweeps_done >= self.end.sweeps:
            return False
        now = self._bus.now_s()
        if now - self._checked_at > 1 and not just_resumed():
            self._checked_at = now
            self._bridge_gone = not self._bus.publishers(topics.RECORDING)
        ending = self.end is not None or self._bus.interrupted or self._bridge_gone
        return not ending or now - self._heard_at < _QUIET_S

    def request_stop(self, reason: str) -> None:
        if not self._ack.stop:
            self._ack.stop = reason
            self._send()

    def leave(self) -> None:
        self._ack.done = True
        self._send()
        self._bus.flush(self._acks, 1.0)

    def _send(self) -> None:
        self._acks.publish(_encoded(self._ack))

    def _on_record(self, data: bytes) -> None:
        record = parse_run_record(cdr.decode_string(data))
        if record is None or self._ack.run not in ("", record.run):
            return
        if isinstance(record, StartRecord):
            self._start, self._ack.run = record, record.run
        else:
            self.end = record
