"""The files of IMUs, wheels and GNSS: readings in EuRoC's form, and descriptions in Kalibr's."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from kitti_carla_ros.core import topics
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array, invert
from kitti_carla_ros.core.inertial import Imu
from kitti_carla_ros.core.rig import Rig
from kitti_carla_ros.core.sample import FIX_ROW, IMU_ROW, WHEEL_ROW, Readings
from kitti_carla_ros.system.yaml_models import read_yaml

IMU_HEADER = (
    "#timestamp [ns],w_RS_S_x [rad s^-1],w_RS_S_y [rad s^-1],w_RS_S_z [rad s^-1],"
    "a_RS_S_x [m s^-2],a_RS_S_y [m s^-2],a_RS_S_z [m s^-2]\n"
)
_GNSS_HEADER = (
    "#timestamp [ns],latitude [deg],longitude [deg],altitude [m],"
    "variance_east [m^2],variance_north [m^2],variance_up [m^2]\n"
)
_WHEELS_HEADER = (
    "#timestamp [ns],speed [m s^-1],yaw_rate [rad s^-1],x [m],y [m],yaw [rad],"
    "variance_speed [m^2 s^-2],variance_yaw_rate [rad^2 s^-2]\n"
)
_ROWS_AT_ONCE = 10_000


def inertial_files(readings: Readings, rig: Rig) -> Iterator[tuple[str, str]]:
    """Each file's path below a drive's folder, once for each piece of its text."""
    for name, (measured, bias, _) in readings.imus.items():
        for file, rows in (("data.csv", measured), ("true_bias.csv", bias)):
            yield from ((f"imu/{name}/{file}", text) for text in _csv(IMU_HEADER, rows))
        if len(measured) and (imu := rig.imus.get(name)):
            T_base_lidar = rig.kitti.calibration.T_base_lidar if rig.lidars else None
            yield f"imu/{name}/imu.yaml", _imu_yaml(name, imu, T_base_lidar, measured["stamp_ns"])
    for name, rows in readings.wheels.items():
        if len(rows):
            folder = f"wheels/{name}"
            yield from ((f"{folder}/data.csv", text) for text in _csv(_WHEELS_HEADER, rows))
            yield f"{folder}/wheels.yaml", transforms_yaml({"T_base_wheels": rig.wheels[name]})
    if len(readings.fixes) and rig.T_base_gnss is not None:
        yield from (("gnss/data.csv", text) for text in _csv(_GNSS_HEADER, readings.fixes))
        yield "gnss/gnss.yaml", transforms_yaml({"T_base_gnss": rig.T_base_gnss})


def _csv(header: str, rows: Array) -> Iterator[str]:
    """Nothing for no rows."""
    if len(rows):
        yield header
        yield from csv_rows(rows)


def csv_rows(rows: Array) -> Iterator[str]:
    """The text of rows that have a stamp and vectors, in pieces."""
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        part = rows[start : start + _ROWS_AT_ONCE]
        values = np.hstack([part[field] for field in (rows.dtype.names or ())[1:]]).tolist()
        yield "".join(
            f"{stamp_ns},{','.join(map(repr, row))}\n"
            for stamp_ns, row in zip(part["stamp_ns"].tolist(), values, strict=True)
        )


def noise_figures(imu: Imu) -> dict[str, float]:
    """By Kalibr's keys. They are zero where unknown."""
    return {
        "gyroscope_noise_density": imu.noise_density[0],
        "gyroscope_random_walk": imu.random_walk[0],
        "accelerometer_noise_density": imu.noise_density[1],
        "accelerometer_random_walk": imu.random_walk[1],
    }


def _imu_yaml(name: str, imu: Imu, T_base_lidar: Array | None, stamps_ns: Array) -> str:
    """Kalibr's IMU file, with the topic that the rosbag layout has, and the mounts."""
    period_ns = np.median(np.diff(stamps_ns)) if len(stamps_ns) > 1 else imu.period_ns
    errors = noise_figures(imu)
    figures = {"update_rate": 1e9 / period_ns} | (errors if imu.simulated else {})
    lines = [f"rostopic: {topics.NAMESPACE}/{topics.imu_topic(name)}\n"]
    lines += [f"{key}: {value:.9e}\n" for key, value in figures.items()]
    if not imu.simulated:
        lines += [
            f"# {key}: unknown. Kalibr needs it; see the IMU's data sheet.\n" for key in errors
        ]
    elif not all(errors.values()):
        lines.append(
            "# 0 is exact: this IMU has no such noise. Kalibr needs a small positive value.\n"
        )
    mounts = {"T_base_imu": imu.T_base_imu}
    if T_base_lidar is not None:
        mounts["T_imu_lidar"] = invert(imu.T_base_imu) @ T_base_lidar
    return "".join(lines) + transforms_yaml(mounts)


def transforms_yaml(transforms: Mapping[str, Array]) -> str:
    lines = ["# T_a_b takes points from frame b to frame a."]
    for key, T in transforms.items():
        rows = (", ".join(f"{value + 0.0:.12f}" for value in row) for row in T.round(12))
        lines += [f"{key}:", *(f"- [{row}]" for row in rows)]
    return "\n".join(lines) + "\n"


def read_imus(folder: Path) -> dict[str, tuple[Array, Array]]:
    """`T_base_imu` and the readings of each mounted IMU in a raw drive's imu folder."""
    paths = sorted(folder.glob("*/imu.yaml"))
    return {path.parent.name: _read_sensor(path, "T_base_imu", IMU_ROW) for path in paths}


def read_wheels(folder: Path) -> dict[str, tuple[Array, Array]]:
    """`T_base_wheels` and the readings of each wheel odometry in a raw drive's wheels folder."""
    paths = sorted(folder.glob("*/wheels.yaml"))
    return {path.parent.name: _read_sensor(path, "T_base_wheels", WHEEL_ROW) for path in paths}


def read_gnss(folder: Path) -> tuple[Array, Array] | None:
    """`T_base_gnss` and the fixes in a raw drive's gnss folder, if it has one."""
    return _read_sensor(folder / "gnss.yaml", "T_base_gnss", FIX_ROW) if folder.is_dir() else None


def _read_sensor(description: Path, mount: str, row: np.dtype[np.void]) -> tuple[Array, Array]:
    try:
        rows = np.loadtxt(description.with_name("data.csv"), row, delimiter=",", ndmin=1)
        return np.reshape(read_yaml(description)[mount], (4, 4)), rows
    except (OSError, KeyError, ValueError) as error:
        raise KittiCarlaError(
            f"{description.parent} is damaged ({error}); convert again."
        ) from None


def imu_holes(stamps_ns: Array) -> int:
    """How often two readings lie much further apart than usual."""
    steps_ns = np.diff(stamps_ns)
    return int((steps_ns > 1.9 * np.median(steps_ns)).sum()) if len(steps_ns) else 0
