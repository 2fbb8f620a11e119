"""When sensors run, and the LiDARs. Cameras hand their work to the render thread."""

import struct
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from kitti_carla_ros.embedded.faults import Faults
from kitti_carla_ros.embedded.jit import Array
from kitti_carla_ros.embedded.protocol.blueprints import number
from kitti_carla_ros.embedded.protocol.streams import Bytes, Stream
from kitti_carla_ros.embedded.rendering import scan
from kitti_carla_ros.embedded.world.physics import Probe

RGB, DEPTH, SEMANTIC, INSTANCE, SEMANTIC_LIDAR, LIDAR, COLLISION = 13, 1, 14, 15, 10, 11, 0
KINDS = {
    "sensor.camera.rgb": RGB,
    "sensor.camera.depth": DEPTH,
    "sensor.camera.semantic_segmentation": SEMANTIC,
    "sensor.camera.instance_segmentation": INSTANCE,
    "sensor.lidar.ray_cast_semantic": SEMANTIC_LIDAR,
    "sensor.lidar.ray_cast": LIDAR,
    "sensor.other.collision": COLLISION,
}

_SLIPS = (0, 0, 0, 1, 0, -1, 0)  # Ticks by which successive images miss, under `slipping-tick`.
_FAULTY_DRIFT = 1e-3  # 0.36 degrees a revolution, 400 times the real drift.
_FIRST_EXCESS_STOPS, _ADAPTED_STOPS, _GAMMA = 2.0, 0.1, 2.2
_TO_DEGREES = np.float32(180) / np.float32(np.pi)
_TO_RADIANS = np.float32(np.pi) / np.float32(180)


class Sensor:
    def __init__(self, kind: int, attributes: Mapping[str, str], stream: Stream, faults: Faults):
        self.kind, self.stream, self.faults = kind, stream, faults
        self._period_ns = round(number(attributes, "sensor_tick", 0, 1e6) * 1e6) * 1000
        self._countdown_ns = 0
        self._firings = 0
        self._heard_ticks = 0

    def fires(self, step_ns: int) -> bool:
        """Whether the sensor measures on this tick.

        Call it once a tick: the countdown runs from the spawn, with or without a listener.
        """
        slipping = self.faults.slipping_tick and self._period_ns > 2 * step_ns
        slip = _SLIPS[self._firings % len(_SLIPS)] if slipping else 0
        due = self._countdown_ns + slip * step_ns <= 0
        if due:
            self._countdown_ns += max(self._period_ns, step_ns)
            self._firings += 1
        self._countdown_ns -= step_ns
        self._heard_ticks = self._heard_ticks + 1 if self.stream.subscribers else 0
        return due and self._heard_ticks > self.faults.late_listen * (1 + self.stream.number % 2)

    def restart(self, step_s: float) -> None:
        """Resets what depends on the world's age."""
        self._firings = 0


class Viewport(NamedTuple):
    width: int
    height: int
    fov_deg: float


class SceneCamera(Sensor):
    def __init__(self, kind: int, attributes: Mapping[str, str], stream: Stream, faults: Faults):
        super().__init__(kind, attributes, stream, faults)
        width, height = (int(number(attributes, f"image_size_{axis}", 1, 8192)) for axis in "xy")
        self.viewport = Viewport(width, height, number(attributes, "fov", 0.1, 179))
        self.images = 0
        self.canned: Array | None = None
        automatic = attributes.get("exposure_mode") == "histogram"
        self._excess_stops = _FIRST_EXCESS_STOPS if automatic else 0.0
        self._speed = number(attributes, "exposure_speed_up", 0, 1e6) if automatic else 0.0

    def expose(self, step_s: float) -> float:
        """This image's gain. Exposure adapts by one world step an image, however rare those are."""
        self._excess_stops *= 2 ** (-self._speed * step_s)
        if self._excess_stops < _ADAPTED_STOPS:
            self._excess_stops = 0.0
        if self.kind == RGB and (self.faults.black_images or self.faults.blown_images):
            return 255.0 * self.faults.blown_images
        return float(2 ** (self._excess_stops / _GAMMA))


class RayCastLidar(Sensor):
    """A LiDAR that turns by CARLA's float32 arithmetic, so a revolution never closes exactly."""

    def __init__(self, kind: int, attributes: Mapping[str, str], stream: Stream, faults: Faults):
        super().__init__(kind, attributes, stream, faults)
        self._channels = int(number(attributes, "channels", 1, 1024))
        self._range_m = 1e-3 if faults.blind_lidar else number(attributes, "range", 0, 1e6)
        self._rate = np.float32(int(number(attributes, "points_per_second", 0, 1e8)))
        self._frequency = np.float32(number(attributes, "rotation_frequency", 0, 1e4))
        self._fov = np.float32(number(attributes, "horizontal_fov", 1e-3, 360))
        # CARLA takes any pitch. Beyond 90 degrees a ray points backwards.
        upper, lower = (number(attributes, f"{end}_fov", -180, 180) for end in ("upper", "lower"))
        elevations = np.radians(np.linspace(upper, lower, self._channels))
        self._elevations = np.stack([np.cos(elevations), np.sin(elevations)], axis=1)
        self._angle = np.float32(0)
        self._slices = 0
        self._step_s = 0.0
        self._canned: dict[int, list[Bytes]] = {}
        self._returns = _Returns(attributes) if kind == LIDAR else None

    def _prepare(self, step_s: float) -> None:
        step = np.float32(step_s)
        rays = int(self._rate * step / np.float32(self._channels) + 0.5)
        self._sweep = self._frequency * self._fov * step
        if self.faults.seam_drift:
            self._sweep *= np.float32(1 - _FAULTY_DRIFT)
        self._offsets = self._sweep / np.float32(max(rays, 1)) * np.arange(rays, dtype=np.float32)
        self._slices_a_turn = 1 / max(float(self._frequency) * step_s, 1e-9)
        self._step_s = step_s

    def _turn(self) -> np.float32:
        """Advance by one tick, and return the starting angle in degrees."""
        start = self._angle * _TO_DEGREES
        self._angle = (start + self._sweep) % self._fov * _TO_RADIANS
        self._slices += 1
        return start

    def restart(self, step_s: float) -> None:
        """Keep the place in the revolution, but drop the drift of all the earlier ones."""
        super().restart(step_s)
        self._prepare(step_s)
        if abs(self._slices_a_turn - round(self._slices_a_turn)) < 1e-3 < self._slices_a_turn:
            place = self._slices % round(self._slices_a_turn)
            self._angle, self._slices = np.float32(0), 0
            for _ in range(place):
                self._turn()
        if self._returns:
            self._returns.reseed()

    def measure(
        self, probe: Probe, bodies: Array, pose: Array, step_s: float, canned: bool
    ) -> list[Bytes]:
        """This tick's payload, which is empty if the tick is too short for one ray."""
        if step_s != self._step_s:
            self._prepare(step_s)
        if not len(self._offsets):
            return []
        start = self._turn()
        place = self._slices % max(1, round(self._slices_a_turn))
        data = self._canned.get(place)
        if data is None:
            degrees = np.fmod(start + self._offsets, self._fov) - self._fov / np.float32(2)
            azimuths = np.radians(degrees, dtype=float)
            counts, points = scan.cast(
                probe, bodies, pose, self._elevations, azimuths, self._range_m
            )
            if self._returns:
                counts, points = self._returns.apply(counts, points)
            data = [counts.tobytes(), points.tobytes()]
            if canned:
                self._canned[place] = data
        return [struct.pack("<fI", self._angle, self._channels), *data]


def new_sensor(kind: int, attributes: Mapping[str, str], stream: Stream, faults: Faults) -> Sensor:
    classes = {COLLISION: Sensor, LIDAR: RayCastLidar, SEMANTIC_LIDAR: RayCastLidar}
    return classes.get(kind, SceneCamera)(kind, attributes, stream, faults)


class _Returns:
    """The plain LiDAR's intensity, drop-off and noise."""

    def __init__(self, attributes: Mapping[str, str]) -> None:
        self._attenuation = number(attributes, "atmosphere_attenuation_rate", 0, 1e3)
        self._general = number(attributes, "dropoff_general_rate", 0, 1)
        self._limit = number(attributes, "dropoff_intensity_limit", 0, 1e3)
        self._at_zero = number(attributes, "dropoff_zero_intensity", 0, 1)
        self._noise_m = number(attributes, "noise_stddev", 0, 1e3)
        self._seed = int(number(attributes, "noise_seed", -(2**31), 2**32)) % 2**32
        self.reseed()

    def reseed(self) -> None:
        self._rng = np.random.default_rng(self._seed)

    def apply(self, counts: Array, points: Array) -> tuple[Array, Array]:
        ranges = np.linalg.norm(points["xyz"], axis=1)
        intensity = np.exp(-self._attenuation * ranges)
        chance = 1 - self._at_zero + self._at_zero * intensity / max(self._limit, 1e-9)
        keep = self._rng.random(len(points)) < (1 - self._general) * np.minimum(chance, 1)
        stretch = 1 + self._rng.normal(0, self._noise_m, len(points)) / np.maximum(ranges, 1e-6)
        table = np.column_stack([points["xyz"] * stretch[:, None], intensity])
        channels = np.repeat(np.arange(len(counts)), counts)[keep]
        return np.bincount(channels, minlength=len(counts)).astype("<u4"), table[keep].astype("<f4")
