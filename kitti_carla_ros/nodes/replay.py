"""Plays a recording in the bridge's place, and waits for the same nodes as that does."""

import dataclasses
import itertools
import logging
import time
import uuid
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from kitti_carla_ros.bags import cdr
from kitti_carla_ros.bags.naming import full_name
from kitti_carla_ros.bags.reading import Bag
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.timing import START_NS
from kitti_carla_ros.recording import topics
from kitti_carla_ros.recording.assembly import WINDOW_SWEEPS
from kitti_carla_ros.recording.migrations import migrations
from kitti_carla_ros.recording.records import (
    EndRecord,
    Outcome,
    parse_frame_record,
    parse_run_record,
)
from kitti_carla_ros.recording.source import EMBEDDED_NOTICE, find_start, open_drive_bag
from kitti_carla_ros.ros.backpressure import Producer, claim_domain, require_no_other_clock
from kitti_carla_ros.ros.outputs import Outputs
from kitti_carla_ros.ros.pacing import Pacer
from kitti_carla_ros.ros.runtime import Runtime, drive_settings, run_node

log = logging.getLogger("kitti_carla_ros.nodes.replay")

_DISCOVERY_S = 3.0  # the period at which Fast DDS announces a process


@dataclasses.dataclass(frozen=True, order=True)
class _Message:
    stamp_ns: int
    rank: int
    topic: str
    data: bytes


class Player:
    def __init__(self, runtime: Runtime, bag: Bag) -> None:
        if (found := find_start(bag)) is None:
            raise KittiCarlaError(
                f"{bag.path} is not a kitti_carla recording. `ros2 bag play` plays any bag, "
                "`kitti-carla odometry --bag` runs KISS-ICP on it, and `kitti-carla convert` turns "
                "it into KITTI data."
            )
        self._runtime, self._bag = runtime, bag
        self._namespace, start = found
        # How the drive was paced then says nothing about now.
        self._settings = start.settings.model_copy(
            update={"live": drive_settings(runtime).live, "control": "auto"}
        )
        run = runtime.parameter("run") or uuid.uuid4().hex
        self._start = start.model_copy(update={"run": run, "settings": self._settings})
        slices = [topics.slices_topic(lidar) for lidar in start.rig.lidars]
        # Within one slice these go last, as they do from the bridge.
        self._ranks = {topics.ODOMETRY: 1, **dict.fromkeys(slices, 2)}
        consumers = runtime.parameter("consumers", "accumulator").replace(",", " ").split()
        self._producer = Producer(runtime, run, consumers)
        self._pacer = Pacer(runtime, self._producer, self._settings, start.timing)

    def run(self) -> None:
        for warning in self._bag.warnings:
            log.warning(warning)
        if self._start.simulator.name == "embedded":
            log.warning(EMBEDDED_NOTICE)
        if not self._producer.wait_for_consumers():
            return
        require_no_other_clock(self._runtime)
        with closing(Outputs(self._runtime.node, self._start)) as outputs:
            self._announce_and_play(outputs)
        log.info("Played %d sweeps.", self._pacer.sweeps)

    def _announce_and_play(self, outputs: Outputs) -> None:
        # A replay has no warm-up during which subscribers could find it.
        found_by = time.monotonic() + _DISCOVERY_S
        while time.monotonic() < found_by and not self._runtime.interrupted:
            self._runtime.step()
        self._producer.start(self._start)
        try:
            outcome = self._play(outputs)
        except Exception as error:
            self._producer.end_at_once(self._end("failed", str(error)))
            raise
        self._producer.end(self._end(outcome, ""))

    def _play(self, outputs: Outputs) -> Outcome:
        pacer, timing = self._pacer, self._start.timing
        for messages in self._sweeps():
            last_ns = START_NS + (pacer.sweeps + 1) * timing.sweep_ns - timing.slice_ns
            # A bag may be cut off between one topic's last message and another's.
            ended = {m.topic for m in messages if m.stamp_ns >= last_ns or m.topic == topics.FRAMES}
            if not ended >= {*self._ranks, topics.FRAMES}:
                for message in messages:  # the reading that follows the last sweep
                    if message.topic in self._start.rig.imus:
                        outputs.publish[message.topic](message.data)
                break
            if not pacer.before_sweep():
                return "interrupted"
            for _, group in itertools.groupby(messages, lambda m: m.stamp_ns // timing.slice_ns):
                pacer.before_slice()
                for message in group:
                    if message.topic == topics.ODOMETRY:
                        pose = cdr.decode_odometry(message.data)[1][:7]
                        outputs.publish_time_and_pose(message.stamp_ns, pose)
                    outputs.publish[message.topic](message.data)
            pacer.sweeps += 1
        if pacer.sweeps < self._recorded_sweeps():
            raise KittiCarlaError(
                f"{self._bag.path} lacks slices, poses or the record of sweep {pacer.sweeps}, "
                "so the replay ends there. Replay the recorder's own bag."
            )
        pacer.wait_for_last_answer()
        return "complete"

    def _sweeps(self) -> Iterator[list[_Message]]:
        """Yields each sweep's messages in order of time, without end.

        A bag has arrival order, which strays by up to the window.
        """
        names = {
            full_name(self._namespace, t): t
            for t in topics.data_topics(self._start.rig, self._start.timing)
        }
        held: dict[int, list[_Message]] = defaultdict(list)
        due, sweep_ns, migrate = 0, self._settings.sweep_ns, migrations(self._start)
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
        yield from (sorted(held.pop(sweep, [])) for sweep in itertools.count(due))

    def _recorded_sweeps(self) -> int:
        """How many sweeps the end record states, and at least 1.

        A recording that was cut off does not say.
        """
        messages = self._bag.messages([full_name(self._namespace, topics.RECORDING)])
        records = (parse_run_record(cdr.decode_string(message.data)) for message in messages)
        return max([1, *(record.sweeps for record in records if isinstance(record, EndRecord))])

    def _end(self, outcome: Outcome, reason: str) -> EndRecord:
        return EndRecord(
            run=self._producer.run, outcome=outcome, reason=reason, sweeps=self._pacer.sweeps
        )


def _work(runtime: Runtime) -> int:
    if not (name := runtime.parameter("bag")):
        raise KittiCarlaError("name the recording to play in the parameter `bag`.")
    bag = open_drive_bag(Path(name))
    with claim_domain(runtime):
        Player(runtime, bag).run()
    return 0


def main() -> None:
    run_node("replay", _work, sends_sweeps=True)


if __name__ == "__main__":
    main()
