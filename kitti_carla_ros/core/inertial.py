"""An IMU's mount and errors."""

from dataclasses import dataclass

from kitti_carla_ros.core.geometry import Array

GRAVITY_MPS2 = 9.81


@dataclass(frozen=True)
class Imu:
    """An IMU's mount and errors. Each pair is the gyroscope's, then the accelerometer's."""

    T_base_imu: Array
    period_ns: int
    noise_density: tuple[float, float] = (0.0, 0.0)  # rad/s and m/s^2, over the root of 1 Hz
    random_walk: tuple[float, float] = (0.0, 0.0)  # rad/s^2 and m/s^3, over the root of 1 Hz
    first_bias: tuple[float, float] = (0.0, 0.0)  # standard deviations in rad/s and m/s^2
    simulated: bool = True  # a real one's errors are unknown

    @property
    def noisy(self) -> bool:
        return any((*self.noise_density, *self.random_walk, *self.first_bias))

    @property
    def variances(self) -> tuple[float, float]:
        """The white noise of one reading."""
        gyro, accel = self.noise_density
        return gyro**2 * 1e9 / self.period_ns, accel**2 * 1e9 / self.period_ns
