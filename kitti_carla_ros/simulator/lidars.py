"""Mounts the LiDARs so that their sweeps begin together, and pairs their data by frame number."""

import math
import statistics
import time

import carla

from kitti_carla_ros.core.beams import BeamGroup
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.quaternions import Quat, multiply, quat_of_rpy
from kitti_carla_ros.core.timing import Timing
from kitti_carla_ros.sensors.lidar import LidarSettings
from kitti_carla_ros.simulator.axes import carla_transform
from kitti_carla_ros.simulator.mounting import CONNECT_S, SEMANTIC_LIDAR, mount
from kitti_carla_ros.simulator.session import Session
from kitti_carla_ros.simulator.ticker import Inbox, Ticker

_PROBE_TICKS = 6  # after these, a new LiDAR is surely running
_PROBE_TIMEOUT_S = 5.0
_ATTEMPTS = 12


def lidar_yaw(timing: Timing) -> float:
    """The yaw added to a LiDAR's mount, so that its sweeps begin exactly at the rear."""
    return -math.tau * timing.first_fan_offset_ns / timing.sweep_ns


def scanner_quat(lidar: LidarSettings, timing: Timing) -> Quat:
    """The orientation in base_link with which CARLA's LiDAR is mounted."""
    return multiply(lidar.quat_xyzw, quat_of_rpy(0, 0, lidar_yaw(timing)))


class Lidars:
    def __init__(self, session: Session, ticker: Ticker, ego: carla.Actor) -> None:
        self._session, self._ticker, self._ego = session, ticker, ego
        self._settings = session.settings
        self._ticks = session.settings.timing.ticks_per_sweep
        self._inboxes: dict[str, list[Inbox]] = {}

    def start(self, sweep_phase: int) -> None:
        """Mounts them all. After it, the next frame is the first tick of a sweep."""
        self._inboxes = {
            name: [self._mount_lidar_in_phase(lidar, group, sweep_phase) for group in lidar.groups]
            for name, lidar in self._session.rig.lidars.items()
        }
        self._ticker.advance((sweep_phase - 1 - self._ticker.frame) % self._ticks)

    def measurements(self, frame: int) -> dict[str, list[carla.SemanticLidarMeasurement]]:
        """Each LiDAR's measurements of that tick: one for each group of its beams."""
        return {
            name: [self._ticker.message_of(frame, inbox, "LiDAR data") for inbox in inboxes]
            for name, inboxes in self._inboxes.items()
        }

    def _mount_lidar_in_phase(
        self, lidar: LidarSettings, group: BeamGroup, sweep_phase: int
    ) -> Inbox:
        """Mounts a LiDAR, again if need be, until its sweep begins at `sweep_phase`.

        It starts turning when its listener connects, which can take a tick or two.
        """
        ticker, ticks, delay = self._ticker, self._ticks, 0
        delays = []
        for attempt in range(1, _ATTEMPTS + 1):
            ticker.advance((sweep_phase - delay - 1 - ticker.frame) % ticks)
            due = ticker.frame + 1 + delay
            sensor, inbox = self._mount_lidar(lidar, group)
            time.sleep(CONNECT_S * attempt)
            ticker.advance(delay + _PROBE_TICKS)
            measurement = ticker.message_within(ticker.frame, inbox, _PROBE_TIMEOUT_S)
            if measurement is None:
                self._session.remove_sensor(sensor)
                continue
            angle = measurement.horizontal_angle
            late = (ticker.frame + 1 - due - round(angle / math.tau * ticks)) % ticks
            if late == 0:
                # Always the same age at the first kept tick, so that its seam has drifted alike.
                ticker.advance(-_PROBE_TICKS % ticks)
                return inbox
            self._session.remove_sensor(sensor)
            # The commonest, not the latest, which would forever miss a delay that alternates.
            delays.append((delay + late) % ticks)
            delay = statistics.mode(delays)
        raise KittiCarlaError(
            "the LiDAR could not be brought in phase with the cameras, because its stream "
            "connects at erratic times. Check the network and the load on the server."
        )

    def probe(self, at: carla.Transform, range_m: float) -> set[int]:
        """The actors that a ray down the z axis of `at` meets within the range."""
        rate = round(2e9 / self._settings.timing.tick_ns)
        attributes = {"channels": 2, "upper_fov": -89.99, "lower_fov": -90, "range": range_m}
        sensor, inbox = mount(
            self._session, self._ego, SEMANTIC_LIDAR, at, attributes | {"points_per_second": rate}
        )
        for attempt in range(1, _ATTEMPTS + 1):
            time.sleep(CONNECT_S * attempt)
            self._ticker.advance(_PROBE_TICKS)
            hits = self._ticker.message_within(self._ticker.frame, inbox, _PROBE_TIMEOUT_S)
            if hits is not None:
                self._session.remove_sensor(sensor)
                return {hit.object_idx for hit in hits}
        raise KittiCarlaError("the server sends no LiDAR data. Check the network, and its log.")

    def _mount_lidar(self, lidar: LidarSettings, group: BeamGroup) -> tuple[carla.Sensor, Inbox]:
        timing, channels = self._settings.timing, len(group.rings)
        attributes = {
            "channels": channels,
            "range": lidar.range_m,
            "rotation_frequency": 1e9 / timing.sweep_ns,
            "points_per_second": round((lidar.columns or 0) * channels * 1e9 / timing.sweep_ns),
            "upper_fov": group.upper_deg,
            "lower_fov": group.lower_deg,
        }
        at = carla_transform(lidar.beam_origin_m, scanner_quat(lidar, timing))
        return mount(self._session, self._ego, SEMANTIC_LIDAR, at, attributes)
