"""Turns a drive's slices into its sensors' messages, and publishes them."""

import logging

from kitti_carla_ros.bags import cdr
from kitti_carla_ros.core.inertial import GnssModel, ImuModel
from kitti_carla_ros.core.sample import split_stream
from kitti_carla_ros.recording import topics
from kitti_carla_ros.recording.frames import gnss_frame, optical_frame
from kitti_carla_ros.recording.records import StartRecord
from kitti_carla_ros.ros.outputs import Outputs, camera_info, gnss_fix
from kitti_carla_ros.ros.runtime import header_at
from kitti_carla_ros.simulator.capture import Capture
from kitti_carla_ros.simulator.run import Slice

log = logging.getLogger(__name__)


class SensorFeed:
    def __init__(self, outputs: Outputs, start: StartRecord) -> None:
        settings, rig = start.settings, start.rig
        self._outputs, self._rig, self._gnss_noise_m = outputs, rig, settings.gnss.noise_m
        self._lidars = [
            (name, lidar.frame, outputs.publish[topics.slices_topic(name)])
            for name, lidar in rig.lidars.items()
        ]
        self._infos = {name: camera_info(rig, name) for name in rig.cameras}
        self._imus = {
            name: ImuModel(imu, [settings.sensor_seed, 2, number])
            for number, (name, imu) in enumerate(rig.geometry.imus.items())
        }
        self._gnss = GnssModel(
            settings.gnss.noise_m, settings.gnss.bias_m, [settings.sensor_seed, 3]
        )
        self.latest_readings_ns = dict.fromkeys(self._imus, 0)

    def publish(self, part: Slice) -> None:
        stamp_ns, motion, publish = part.stamp_ns, part.motion, self._outputs.publish
        self._outputs.publish_time_and_pose(stamp_ns, motion.position_map + motion.quat_xyzw)
        self.publish_imus(part)
        if part.capture:
            self._publish_capture(part.capture)
        if part.ends_sweep:
            header = header_at(stamp_ns, gnss_frame(self._rig))
            publish[topics.GNSS](gnss_fix(header, self._gnss.read(motion), self._gnss_noise_m))
        # These last, so that whoever has a whole sweep has been sent all the rest.
        publish[topics.ODOMETRY](cdr.encode_odometry(stamp_ns, motion))
        for name, frame, publish_slice in self._lidars:
            publish_slice(cdr.encode_slice(stamp_ns, frame, part.points[name]))

    def publish_imus(self, part: Slice) -> None:
        publish = self._outputs.publish
        for name, model in self._imus.items():
            if (reading := model.read(part.stamp_ns, part.motion)) is None:
                continue
            (stamp_ns, quat, values, bias), frame = reading, self._rig.imus[name].frame
            publish[name](cdr.encode_imu(stamp_ns, frame, quat, values, model.imu.variances))
            if model.imu.noisy:
                publish[topics.bias_topic(name)](
                    cdr.encode_imu(stamp_ns, frame, None, bias, (0, 0))
                )
            self.latest_readings_ns[name] = stamp_ns

    def _publish_capture(self, capture: Capture) -> None:
        record, publish = capture.record, self._outputs.publish
        if record.missing:
            log.warning("Sweep %d lacks its %s image.", record.sweep, " and ".join(record.missing))
        for stream, image in capture.images.items():
            (camera, kind), stamp_ns = split_stream(stream), record.image_stamps_ns[stream]
            frame = optical_frame(self._rig, camera)
            if not kind:
                self._infos[camera].header = header_at(stamp_ns, frame)
                publish[topics.info_topic(camera)](self._infos[camera])
            publish[topics.image_topic(stream)](cdr.encode_image(stamp_ns, frame, image))
        publish[topics.FRAMES](cdr.encode_string(record.model_dump_json()))
