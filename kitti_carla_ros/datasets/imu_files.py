"""An IMU's readings in EuRoC's form, and its description in Kalibr's."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array, invert
from kitti_carla_ros.core.inertial import Imu
from kitti_carla_ros.core.sample import IMU_ROW
from kitti_carla_ros.system.yaml_models import read_yaml

_HEADER = (
    "#timestamp [ns],w_RS_S_x [rad s^-1],w_RS_S_y [rad s^-1],w_RS_S_z [rad s^-1],"
    "a_RS_S_x [m s^-2],a_RS_S_y [m s^-2],a_RS_S_z [m s^-2]\n"
)
_ROWS_AT_ONCE = 10_000


def imu_csv(rows: Array) -> Iterator[str]:
    """The file's text, in pieces."""
    yield _HEADER
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        part = rows[start : start + _ROWS_AT_ONCE]
        values = np.hstack([part["gyro"], part["accel"]]).tolist()
        yield "".join(
            f"{stamp_ns},{','.join(map(repr, row))}\n"
            for stamp_ns, row in zip(part["stamp_ns"].tolist(), values, strict=True)
        )


def imu_yaml(imu: Imu, T_base_lidar: Array, stamps_ns: Array) -> str:
    period_ns = np.median(np.diff(stamps_ns)) if len(stamps_ns) > 1 else imu.period_ns
    errors = {
        "gyroscope_noise_density": imu.noise_density[0],
        "gyroscope_random_walk": imu.random_walk[0],
        "accelerometer_noise_density": imu.noise_density[1],
        "accelerometer_random_walk": imu.random_walk[1],
    }
    figures = {"update_rate": 1e9 / period_ns} | (errors if imu.simulated else {})
    lines = [f"{key}: {value:.9e}" for key, value in figures.items()]
    mounts = {"T_base_imu": imu.T_base_imu, "T_imu_lidar": invert(imu.T_base_imu) @ T_base_lidar}
    lines.append("# T_a_b takes points from frame b to frame a.")
    for key, T in mounts.items():
        rows = (", ".join(f"{value + 0.0:.12f}" for value in row) for row in T.round(12))
        lines += [f"{key}:", *(f"- [{row}]" for row in rows)]
    return "\n".join(lines) + "\n"


def read_imus(folder: Path) -> dict[str, tuple[Array, Array]]:
    """`T_base_imu` and the readings of each mounted IMU in a raw drive's imu folder."""
    imus = {}
    for path in sorted(folder.glob("*/imu.yaml")):
        try:
            rows = np.loadtxt(path.with_name("data.csv"), IMU_ROW, delimiter=",", ndmin=1)
            imus[path.parent.name] = np.reshape(read_yaml(path)["T_base_imu"], (4, 4)), rows
        except (OSError, KeyError, ValueError) as error:
            raise KittiCarlaError(f"{path.parent} is damaged ({error}); convert again.") from None
    return imus


def imu_holes(stamps_ns: Array) -> int:
    """How often two readings lie much further apart than usual."""
    steps_ns = np.diff(stamps_ns)
    return int((steps_ns > 1.9 * np.median(steps_ns)).sum()) if len(steps_ns) else 0
