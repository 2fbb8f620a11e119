"""Back-pressure, lock-step and pacing, on a bus in memory whose clock the test owns."""

from collections import defaultdict, deque
from types import SimpleNamespace

import numpy as np
import pytest
from rosbags.typesys import Stores, get_typestore

from kitti_carla_ros.bags import cdr
from kitti_carla_ros.bags.naming import full_name
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.timing import START_NS
from kitti_carla_ros.core.trajectory import Motion
from kitti_carla_ros.pipeline.backpressure import Consumer, Producer, announced_settings
from kitti_carla_ros.pipeline.bus import Qos
from kitti_carla_ros.pipeline.lockstep import LEAD_SWEEPS
from kitti_carla_ros.pipeline.pacing import Pacer
from kitti_carla_ros.recorded.assembly import WINDOW_SWEEPS
from kitti_carla_ros.settings.degradation import Degradation
from kitti_carla_ros.settings.drive import Settings


class Waiting(Exception):
    """The node has waited longer than the test allows."""


class Network:
    def __init__(self):
        self.now_s, self.give_up_s = 0.0, np.inf
        self.nodes, self.history = [], defaultdict(list)


class MemoryBus:
    """One node. Waiting moves the network's clock."""

    def __init__(self, network, name):
        self._network, self.name, self.interrupted, self.risk = network, name, False, ""
        self.published, self.callbacks, self.inbox = set(), {}, deque()
        network.nodes.append(self)

    def publisher(self, topic, msgtype="", qos=None):
        self.published.add(topic := self.resolve(topic))

        def publish(data):
            self._network.history[topic].append(data)
            for node in self._network.nodes:
                if topic in node.callbacks:
                    node.inbox.append((topic, data))

        return SimpleNamespace(publish=publish, get_subscription_count=lambda: 1)

    def listen(self, topic, msgtype, qos: Qos, callback):
        self.callbacks[topic := self.resolve(topic)] = callback
        self.inbox += [(topic, data) for data in self._network.history[topic] if qos.kept]

    def poll(self):
        busy = bool(self.inbox)
        while self.inbox:
            topic, data = self.inbox.popleft()
            self.callbacks[topic](data)
        return busy

    def step(self, nap_s=0, longest_s=0.02):
        if self.poll():
            return True
        self._network.now_s += min(longest_s, 0.02)
        if self._network.now_s > self._network.give_up_s:
            raise Waiting
        return False

    def flush(self, publisher, timeout_s):
        pass

    def now_s(self):
        return self._network.now_s

    def resolve(self, topic):
        return full_name("/kitti", topic)

    def publishers(self, topic):
        return [node.name for node in self._network.nodes if self.resolve(topic) in node.published]

    def loss_risk(self, rig):
        return self.risk


class Bridge:
    def __init__(self, consumers=(), **settings):
        self.network = Network()
        self.bus, self.settings = MemoryBus(self.network, "bridge"), Settings(**settings)
        self.producer = Producer(self.bus, "run", consumers, self.settings)
        self.consumers = {name: Consumer(self.node(name), name, "run") for name in consumers}
        self.pacer = Pacer(self.bus, self.producer, self.settings, self.settings.timing)
        self.commands = []
        assert self.producer.wait_for_consumers()

    def node(self, name):
        return MemoryBus(self.network, name)

    def drive(self, wall_s=2.5, most=50):
        """Sends sweeps until it is held up for that long, and returns how many it has sent."""
        try:
            while self.pacer.sweeps < most:
                self.network.give_up_s = self.network.now_s + wall_s
                self.commands.append(self.pacer.before_sweep())
                for _ in range(self.settings.timing.slices_per_sweep):
                    self.pacer.before_slice()
                self.pacer.sweeps += 1
        except Waiting:
            pass
        self.network.give_up_s = np.inf
        return self.pacer.sweeps


def pose_of(sweep):
    still = Motion((0, 0, 0), (0, 0, 0, 1), (0, 0, 0), (0, 0, 0))
    return cdr.encode_odometry(START_NS + sweep * 100_000_000 + 50_000_000, still)


def twist(speed_mps, yaw_rate_radps):
    store = get_typestore(Stores.ROS2_JAZZY)
    vector, name = store.types["geometry_msgs/msg/Vector3"], "geometry_msgs/msg/Twist"
    message = store.types[name](vector(speed_mps, 0, 0), vector(0, 0, yaw_rate_radps))
    return bytes(store.serialize_cdr(message, name))


def test_the_bridge_runs_one_window_ahead_of_the_slowest_consumer():
    bridge = Bridge(["accumulator", "recorder"])
    accumulator, recorder = bridge.consumers.values()
    accumulator.listen(0)
    assert bridge.drive() == 0  # the recorder has not subscribed yet
    recorder.listen(0)
    assert bridge.drive() == WINDOW_SWEEPS
    accumulator.listen(WINDOW_SWEEPS)
    recorder.listen(1)
    assert bridge.drive() == WINDOW_SWEEPS + 1


def test_another_runs_consumer_is_not_heard():
    bridge = Bridge(["recorder"])
    bridge.consumers["recorder"].listen(0)
    Consumer(bridge.node("recorder"), "recorder", "another").listen(40)
    assert bridge.drive() == WINDOW_SWEEPS


def test_a_consumer_stops_the_drive_with_its_reason():
    bridge = Bridge(["recorder"])
    bridge.consumers["recorder"].request_stop("the disk is full")
    with pytest.raises(KittiCarlaError, match="the recorder stopped the drive: the disk is full"):
        bridge.drive()


def test_a_consumer_that_vanishes_is_named():
    bridge = Bridge(["accumulator", "recorder"])
    bridge.network.nodes.pop()
    with pytest.raises(KittiCarlaError, match="the recorder has vanished"):
        bridge.drive()


def test_a_consumer_that_never_comes_is_named():
    producer = Producer(MemoryBus(Network(), "bridge"), "run", ["recorder"], Settings())
    with pytest.raises(KittiCarlaError, match="found no recorder"):
        producer.wait_for_consumers()


def test_a_late_node_learns_the_settings():
    bridge = Bridge(seed=7, lidar={"model": "hesai-pandar64"})
    assert announced_settings(bridge.node("late"), "run") == bridge.settings


def test_lock_step_waits_for_each_pose():
    bridge = Bridge(live={"lockstep_topic": "/lio/odometry"})
    assert bridge.drive() == 0  # nobody publishes yet
    estimator = bridge.node("lio").publisher("/lio/odometry")
    assert bridge.drive() == LEAD_SWEEPS
    for sweep in range(3):
        estimator.publish(pose_of(sweep))
        assert bridge.drive() == LEAD_SWEEPS + sweep + 1
    with pytest.raises(KittiCarlaError, match="nothing has come on /lio/odometry for 60 s"):
        bridge.drive(wall_s=100)


def test_an_estimator_that_initialises_gets_more_sweeps():
    bridge = Bridge(live={"lockstep_topic": "/lio/odometry"})
    bridge.node("lio").publisher("/lio/odometry")
    assert bridge.drive(wall_s=5, most=8) == 8


@pytest.mark.parametrize(
    ("answered", "risk", "message"),
    [([500], "", "has not reached"), ([0, 2], "Raise rmem_max.", "being lost. Raise rmem_max")],
)
def test_poses_from_the_future_and_lost_sweeps_end_lock_step(answered, risk, message):
    bridge = Bridge(live={"lockstep_topic": "/lio/odometry"})
    estimator, bridge.bus.risk = bridge.node("lio").publisher("/lio/odometry"), risk
    with pytest.raises(KittiCarlaError, match=message):
        for sweep in answered:
            bridge.drive()
            estimator.publish(pose_of(sweep))
        bridge.drive()


def degraded_lock_step(**sensors):
    bridge = Bridge(live={"lockstep_topic": "/lio/odometry"})
    start = SimpleNamespace(degradation=Degradation(sensors=sensors), rig=bridge.settings.rig)
    bridge.pacer.allow_for(start)
    return bridge, bridge.node("lio").publisher("/lio/odometry")


def test_lock_step_passes_an_outage_that_silences_the_estimator():
    bridge, estimator = degraded_lock_step(velodyne={"outages_s": [[0.5, 3.0]]})
    bridge.bus.risk = "Raise rmem_max."  # with which a skipped sweep is otherwise an error
    for sweep in range(5):
        bridge.drive()
        estimator.publish(pose_of(sweep))
    began_s = bridge.network.now_s
    assert bridge.drive(wall_s=3.5, most=32) == 32 and bridge.network.now_s - began_s < 3.5
    for sweep in (30, 31, 32):
        estimator.publish(pose_of(sweep))
        assert bridge.drive() == sweep + 1 + LEAD_SWEEPS
    with pytest.raises(KittiCarlaError, match="nothing has come"):
        bridge.drive(wall_s=100)


def test_lock_step_holds_in_an_outage_that_the_estimator_does_not_mind():
    bridge, estimator = degraded_lock_step(gnss={"outages_s": [[0.2, 3.0]]})
    for sweep in range(10):
        assert bridge.drive() == LEAD_SWEEPS + sweep
        estimator.publish(pose_of(sweep))


def test_lock_step_runs_further_ahead_for_an_imu_whose_stamps_lag():
    bridge, _ = degraded_lock_step(imu={"time_offset_s": -0.1})
    assert bridge.drive() == LEAD_SWEEPS + 1


def test_in_lock_step_each_command_steers_one_sweep():
    bridge = Bridge(control="topic", live={"lockstep_topic": "cmd_vel"})
    controller = bridge.node("controller").publisher("cmd_vel")
    for speed_mps in (1.0, 2.0, 3.0):
        controller.publish(twist(speed_mps, 0.5))
    bridge.drive()
    assert bridge.commands == [None] * LEAD_SWEEPS + [(1, 0.5), (2, 0.5), (3, 0.5)]


def test_the_pace_and_pauses_change_during_a_drive():
    bridge = Bridge(live={"real_time_factor": 0.5})
    bridge.drive(most=10)
    assert bridge.network.now_s == pytest.approx(2.0, abs=0.002)
    bridge.pacer.real_time_factor, bridge.pacer.pause_at = 2.0, 25
    bridge.drive(most=20)
    assert bridge.network.now_s == pytest.approx(2.5, abs=0.002)
    assert bridge.drive() == 25 and bridge.pacer.paused
