"""Plays a recording in the bridge's place."""

import itertools
import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from kitti_carla_ros.bags import cdr
from kitti_carla_ros.bags.naming import full_name
from kitti_carla_ros.bags.reading import Bag
from kitti_carla_ros.core import topics
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.timing import START_NS
from kitti_carla_ros.pipeline.outlet import Outlet
from kitti_carla_ros.recorded.assembly import WINDOW_SWEEPS
from kitti_carla_ros.recorded.degraded_messages import MessageFaults
from kitti_carla_ros.recorded.records import (
    EndRecord,
    Outcome,
    StartRecord,
    parse_frame_record,
    parse_run_record,
)
from kitti_carla_ros.recorded.topics import rig_topics
from kitti_carla_ros.system.progress import progress

log = logging.getLogger(__name__)


class _Message(NamedTuple):
    stamp_ns: int
    rank: int
    topic: str
    data: bytes


class Player:
    def __init__(self, bag: Bag, namespace: str, start: StartRecord, outlet: Outlet) -> None:
        self._bag, self._namespace, self._outlet = bag, namespace, outlet
        self._start = start.as_recorded
        self._faults = MessageFaults(self._start, start.degradation)
        self._played = 0
        slices = [topics.slices_topic(lidar) for lidar in start.rig.lidars]
        # Within one slice these go last, as they do from the bridge.
        self._ranks = {topics.ODOMETRY: 1, **dict.fromkeys(slices, 2)}

    def run(self) -> None:
        """Plays into an outlet that has been started."""
        try:
            self._outlet.end(self._ending(self._play(), ""))
        except Exception as error:
            self._outlet.end(self._ending("failed", str(error)), at_once=True)
            raise
        log.info("Played %d sweeps.", self._played)

    def _play(self) -> Outcome:
        outlet, timing = self._outlet, self._start.timing
        frames = self._bag.topics.get(full_name(self._namespace, topics.FRAMES))
        sweeps = progress(self._sweeps(), "playing", frames.count if frames else None, "sweeps")
        messages: list[_Message] = []
        for messages in sweeps:
            last_ns = START_NS + (self._played + 1) * timing.sweep_ns - timing.slice_ns
            # A bag may be cut off between one topic's last message and another's.
            ended = {m.topic for m in messages if m.stamp_ns >= last_ns or m.topic == topics.FRAMES}
            if not ended >= {*self._ranks, topics.FRAMES}:
                break
            outlet.before_sweep(self._played)
            if outlet.interrupted:
                return "interrupted"
            for _, group in itertools.groupby(messages, lambda m: m.stamp_ns // timing.slice_ns):
                self._send(group)
            self._played += 1
        if self._played < self._recorded_sweeps():
            raise KittiCarlaError(
                f"{self._bag.path} lacks slices, poses or the record of sweep {self._played}, "
                "so the replay ends there. Replay the recorder's own bag."
            )
        # Estimators need the readings that follow the last sweep.
        readings = {name for name, topic in rig_topics(self._start.rig).items() if topic.row}
        later = itertools.chain(messages, itertools.chain.from_iterable(sweeps))
        self._send(message for message in later if message.topic in readings)
        return "complete"

    def _send(self, messages: Iterable[_Message]) -> None:
        """Sends them at their true time, whatever stamps their faults give them."""
        degraded = (one for m in messages for one in self._faults(m.topic, m.data))
        self._outlet.send((topic, bytes(data)) for topic, data in degraded)

    def _sweeps(self) -> Iterator[list[_Message]]:
        """Yields each sweep's messages in order of time, and then one sweep without any.

        A bag has arrival order, which strays by up to the window.
        """
        names = {full_name(self._namespace, t): t for t in rig_topics(self._start.rig)}
        held: dict[int, list[_Message]] = defaultdict(list)
        due, sweep_ns, migrate = 0, self._start.timing.sweep_ns, self._start.migrations
        for name, _, data in self._bag.messages(names):
            topic = names[name]
            data = migrate[topic](data) if topic in migrate else data
            if topic == topics.FRAMES:
                stamp_ns = parse_frame_record(cdr.decode_string(data)).camera_ns
            else:
                stamp_ns = cdr.stamp_of(data)
            sweep = (stamp_ns - START_NS) // sweep_ns
            held[max(sweep, due)].append(
                _Message(stamp_ns, self._ranks.get(topic, 0), topic, bytes(data))
            )
            while sweep > due + WINDOW_SWEEPS:
                yield sorted(held.pop(due, []))
                due += 1
        yield from (sorted(held.pop(sweep, [])) for sweep in range(due, max(held, default=due) + 2))

    def _recorded_sweeps(self) -> int:
        """How many sweeps the end record states, and at least 1.

        A recording that was cut off does not say.
        """
        messages = self._bag.messages([full_name(self._namespace, topics.RECORDING)])
        records = (parse_run_record(cdr.decode_string(message.data)) for message in messages)
        return max([1, *(record.sweeps for record in records if isinstance(record, EndRecord))])

    def _ending(self, outcome: Outcome, reason: str) -> EndRecord:
        return EndRecord(run=self._outlet.run, outcome=outcome, reason=reason, sweeps=self._played)
