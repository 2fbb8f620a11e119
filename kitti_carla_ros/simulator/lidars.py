"""Mounts the LiDARs so that their sweeps begin together, and pairs their data by frame number."""

import math
import statistics
import time
from typing import NamedTuple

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


class Fan(NamedTuple):
    """What one of CARLA's LiDARs cast on one tick."""

    measurement: carla.SemanticLidarMeasurement
    # How far the sweep has come after the tick, as the angle of a LiDAR that turns once in it.
    horizontal_angle: float

    @property
    def transform(self) -> carla.Transform:
        return self.measurement.transform


class Scan(NamedTuple):
    """How the CARLA LiDARs that cast a LiDAR's rays are mounted and turn."""

    quat_lidar_scanner: Quat
    field_deg: float  # CARLA's `horizontal_fov`, which it crosses from left to right
    passes_hz: float

    @classmethod
    def of(cls, lidar: LidarSettings, timing: Timing) -> "Scan":
        if pattern := lidar.pattern:
            return cls(pattern.quat_lidar_scanner, 360.0, pattern.turn_hz)
        # A yaw makes sweeps begin exactly at the rear. A limited field must stay where it is.
        all_round = lidar.horizontal_fov_deg == 360
        yaw = -math.tau * timing.first_fan_offset_ns / timing.sweep_ns if all_round else 0.0
        return cls(quat_of_rpy(0, 0, yaw), lidar.horizontal_fov_deg, 1e9 / timing.sweep_ns)

    def lead_rad(self, angle_rad: float, age_ns: int) -> float:
        """How far CARLA's `horizontal_angle` is ahead of where that time of turning puts it."""
        field_rad = math.radians(self.field_deg)
        return math.remainder(angle_rad - field_rad * self.passes_hz * age_ns / 1e9, field_rad)


class _Scanner(NamedTuple):
    lidar: LidarSettings
    scan: Scan
    inbox: Inbox
    first_frame: int  # on which it began to turn, or for fixed beams whole sweeps from that


def scanner_quat(lidar: LidarSettings, timing: Timing) -> Quat:
    """The orientation in base_link with which CARLA's LiDAR is mounted."""
    return multiply(lidar.quat_xyzw, Scan.of(lidar, timing).quat_lidar_scanner)


class Lidars:
    def __init__(self, session: Session, ticker: Ticker, ego: carla.Actor) -> None:
        self._session, self._ticker, self._ego = session, ticker, ego
        self._timing = session.settings.timing
        self._ticks = self._timing.ticks_per_sweep
        self._scanners: dict[str, list[_Scanner]] = {}

    def start(self, sweep_phase: int) -> None:
        """Mounts them all. After it, the next frame is the first tick of a sweep."""
        # A pattern's phase depends on its age, so it comes after the others' repeated attempts.
        lidars = sorted(self._session.rig.lidars.items(), key=lambda item: bool(item[1].pattern))
        self._scanners = {
            name: [self._mount_lidar_in_phase(lidar, group, sweep_phase) for group in lidar.groups]
            for name, lidar in lidars
        }
        self._ticker.advance((sweep_phase - 1 - self._ticker.frame) % self._ticks)

    def measurements(self, frame: int) -> dict[str, list[Fan]]:
        """Each LiDAR's fans of that tick: one for each group of its beams."""
        return {
            name: [self._fan(frame, scanner) for scanner in scanners]
            for name, scanners in self._scanners.items()
        }

    def _fan(self, frame: int, scanner: _Scanner) -> Fan:
        lidar, scan, inbox, first_frame = scanner
        measurement = self._ticker.message_of(frame, inbox, "LiDAR data")
        if not lidar.pattern:
            return Fan(measurement, measurement.horizontal_angle * (360 / scan.field_deg))
        age = frame + 1 - first_frame
        lead_rad = scan.lead_rad(measurement.horizontal_angle, age * self._timing.tick_ns)
        return Fan(measurement, math.tau * (age % self._ticks) / self._ticks + lead_rad)

    def _mount_lidar_in_phase(
        self, lidar: LidarSettings, group: BeamGroup, sweep_phase: int
    ) -> _Scanner:
        """Mounts a LiDAR, again if need be, until its sweep begins at `sweep_phase`.

        It starts turning when its listener connects, which can take a tick or two.
        """
        ticker, ticks, delay = self._ticker, self._ticks, 0
        delays, scan, tick_ns = [], Scan.of(lidar, self._timing), self._timing.tick_ns
        for attempt in range(1, _ATTEMPTS + 1):
            ticker.advance((sweep_phase - delay - 1 - ticker.frame) % ticks)
            due = ticker.frame + 1 + delay
            sensor, inbox = self._mount_lidar(lidar, scan, group)
            time.sleep(CONNECT_S * attempt)
            ticker.advance(delay + _PROBE_TICKS)
            measurement = ticker.message_within(ticker.frame, inbox, _PROBE_TIMEOUT_S)
            if measurement is None:
                self._session.remove_sensor(sensor)
                continue
            angle, ages = measurement.horizontal_angle, range(ticks + delay + _PROBE_TICKS)
            _, age = min((abs(scan.lead_rad(angle, age * tick_ns)), age) for age in ages)
            first_frame = ticker.frame + 1 - age
            late = (first_frame - due) % ticks
            if late == 0:
                # Always the same age at the first kept tick, so that its seam has drifted alike.
                ticker.advance(-_PROBE_TICKS % ticks)
                return _Scanner(lidar, scan, inbox, first_frame)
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
        rate = round(2e9 / self._timing.tick_ns)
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

    def _mount_lidar(
        self, lidar: LidarSettings, scan: Scan, group: BeamGroup
    ) -> tuple[carla.Sensor, Inbox]:
        timing, channels = self._timing, len(group.rings)
        attributes = {
            "channels": channels,
            "range": lidar.range_m,
            "rotation_frequency": scan.passes_hz,
            "horizontal_fov": scan.field_deg,
            "points_per_second": round(lidar.columns * channels * 1e9 / timing.sweep_ns),
            "upper_fov": group.upper_deg,
            "lower_fov": group.lower_deg,
        }
        at = carla_transform(lidar.beam_origin_m, scanner_quat(lidar, timing))
        return mount(self._session, self._ego, SEMANTIC_LIDAR, at, attributes)
