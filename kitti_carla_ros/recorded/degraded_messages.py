"""Gives a recording's messages the faults of a `Degradation`.

Slices pass unchanged: they are exact hits, which `degraded_frames` measures once they are a sweep.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np

from kitti_carla_ros.bags import cdr
from kitti_carla_ros.bags.messages import encode_camera_info, encode_fix
from kitti_carla_ros.core import topics
from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.core.sample import FIX_ROW, IMU_ROW, WHEEL_ROW
from kitti_carla_ros.recorded.degraded_frames import TakenFaults, taken_faults
from kitti_carla_ros.recorded.records import StartRecord
from kitti_carla_ros.sensors.gnss import GnssSettings
from kitti_carla_ros.sensors.imu import ImuSettings
from kitti_carla_ros.sensors.wheel_odometry import WheelOdometrySettings
from kitti_carla_ros.settings.degradation import Degradation

Messages = Iterable[tuple[str, cdr.Data]]
Filter = Callable[[cdr.Data], Messages]
# A reading and its bias lie close together in a bag, unless that has no biases.
_MOST_UNPAIRED = 20_000


class MessageFaults:
    """Turns each of a recording's messages into none, one or two. Call it in their order."""

    def __init__(self, start: StartRecord, degradation: Degradation) -> None:
        self._start, self._degradation = start, degradation
        self._stated = degradation.stated_rig(start.rig)
        self._filters: dict[str, Filter] = {}
        if not degradation.sensors:
            return
        rig = start.rig
        for name, imu in rig.imus.items():
            self._add_imu(name, imu)
        for name, wheels in rig.wheels.items():
            self._add_wheels(name, wheels)
        for name in rig.cameras:
            self._add_camera_info(name)
        for stream, faults in taken_faults(start, degradation).items():
            self._add_taken(stream, faults)
        receiver = rig.sensors[rig.gnss_name]
        assert isinstance(receiver, GnssSettings)
        self._add_gnss(rig.gnss_name, receiver)

    def __call__(self, topic: str, data: cdr.Data) -> Messages:
        return self._filters[topic](data) if topic in self._filters else [(topic, data)]

    def _seed(self, sensor: str) -> tuple[int, ...]:
        return self._degradation.seed_of(sensor, self._start.settings.sensor_seed)

    def _sent(self, sensor: str, topic: str, data: cdr.Data) -> Messages:
        """The message with its sensor's stamp, or nothing in an outage."""
        faults, stamp_ns = self._degradation.of(sensor), cdr.stamp_of(data)
        if faults.is_out(stamp_ns, stamp_ns + 1):
            return []
        return [(topic, cdr.with_stamp(data, stamp_ns + faults.offset_ns))]

    def _add_imu(self, name: str, imu: ImuSettings) -> None:
        topic, faults = topics.imu_topic(name), self._degradation.of(name)
        if not faults.errors:
            self._filters[topic] = partial(self._sent, name, topic)
            return
        with_errors = faults.alone(imu).errors(self._seed(name))
        variances, bias = self._stated.imus[name].model.variances, _TrueBias(name, imu)

        def degrade(data: cdr.Data) -> Messages:
            (row,), (added,) = with_errors(np.array([cdr.decode_imu(data)], IMU_ROW))
            stamp_ns = int(row["stamp_ns"])
            noisy = cdr.encode_imu(stamp_ns, imu.frame, None, _vectors(row), variances)
            return [*self._sent(name, topic, noisy), *bias.add(stamp_ns, _vectors(added))]

        self._filters |= {topic: degrade, topics.bias_topic(name): bias.add_recorded}

    def _add_wheels(self, name: str, wheels: WheelOdometrySettings) -> None:
        topic, faults = topics.wheels_topic(name), self._degradation.of(name)
        with_errors = faults.alone(wheels).errors(self._seed(name))

        def degrade(data: cdr.Data) -> Messages:
            if faults.errors:
                stamp_ns, *vectors = with_errors(np.array([cdr.decode_wheels(data)], WHEEL_ROW))[0]
                data = cdr.encode_wheels(int(stamp_ns), wheels.frame, vectors)
            return self._sent(name, topic, data)

        self._filters[topic] = degrade

    def _add_gnss(self, name: str, receiver: GnssSettings) -> None:
        faults = self._degradation.of(name)
        with_errors = faults.alone(receiver).errors(self._seed(name))
        # A receiver without a frame of its own borrows one, which a wrong mount may have moved.
        frame = self._stated.geometry.gnss_frame

        def degrade(data: cdr.Data) -> Messages:
            rows = np.array([cdr.decode_fix(data)], FIX_ROW)
            stamp_ns, *fix = (with_errors(rows) if faults.errors else rows)[0]
            return self._sent(name, name, encode_fix(stamp_ns, frame, *fix, known=True))

        self._filters[name] = degrade

    def _add_camera_info(self, name: str) -> None:
        """A stereo pair's R and P follow from both cameras' stated mounts."""
        rig, topic = self._stated.geometry, topics.info_topic(name)
        _, R, P = rig.camera_matrices(name)
        info = encode_camera_info(0, rig.optical_frame(name), rig.cameras[name], R, P)
        self._filters[topic] = lambda data: self._sent(
            name, topic, cdr.with_stamp(info, cdr.stamp_of(data))
        )

    def _add_taken(self, stream: str, faults: TakenFaults) -> None:
        frame = self._stated.sensors[faults.sensor].frame
        encode: Callable[[int, str, Array], bytes]
        if stream in self._stated.radars:
            topic, decode, encode = topics.radar_topic(stream), cdr.decode_radar, cdr.encode_cloud
        else:
            topic, frame = topics.image_topic(stream), topics.optical_frame(frame)
            decode, encode = cdr.decode_image, cdr.encode_image

        def degrade(data: cdr.Data) -> Iterator[tuple[str, bytes]]:
            if not faults.is_out(cdr.stamp_of(data)):
                stamp_ns, measured = faults.measured(*decode(data))
                yield topic, encode(stamp_ns, frame, measured)

        self._filters[topic] = degrade


class _TrueBias:
    """Sums an IMU's recorded bias and the added one. As truth it has true stamps, and no outage."""

    def __init__(self, name: str, recorded: ImuSettings) -> None:
        self._topic, self._frame = topics.bias_topic(name), recorded.frame
        self._in_two_parts = recorded.model.noisy
        self._unpaired: dict[int, Array] = {}

    def add_recorded(self, data: cdr.Data) -> Messages:
        stamp_ns, *vectors = cdr.decode_imu(data)
        return self.add(stamp_ns, np.array(vectors))

    def add(self, stamp_ns: int, part: Array) -> Messages:
        if self._in_two_parts and stamp_ns not in self._unpaired:
            self._unpaired[stamp_ns] = part
            if len(self._unpaired) > _MOST_UNPAIRED:
                del self._unpaired[next(iter(self._unpaired))]
            return []
        bias = part + self._unpaired.pop(stamp_ns, 0)
        return [(self._topic, cdr.encode_imu(stamp_ns, self._frame, None, bias, (0, 0)))]


def _vectors(row: Array) -> Array:
    return np.array([row["gyro"], row["accel"]])
