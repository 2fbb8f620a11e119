"""The text of EuRoC's sensor.yaml and body.yaml, and of Kalibr's files. The body is imu0."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from kitti_carla_ros.core import topics
from kitti_carla_ros.core.geometry import Array, invert
from kitti_carla_ros.core.inertial import Imu
from kitti_carla_ros.core.rectification import View
from kitti_carla_ros.datasets.euroc.lenses import KalibrLens
from kitti_carla_ros.datasets.inertial_files import noise_figures

# OpenCV 4 needs a first line with %YAML, and PyYAML refuses OpenCV's own, %YAML:1.0.
_START = ("%YAML 1.1", "---")
# Those of EuRoC's own IMU. Kalibr refuses a figure of zero, and a filter stops learning with it.
STAND_INS = {
    "gyroscope_noise_density": 1.6968e-4,
    "gyroscope_random_walk": 1.9393e-5,
    "accelerometer_noise_density": 2e-3,
    "accelerometer_random_walk": 3e-3,
}


@dataclass(frozen=True)
class Camera:
    name: str  # in the rig
    view: View
    lens: KalibrLens
    T_imu_camera: Array  # of its optical frame
    readout_s: float


def body_yaml(imu_name: str, T_base_imu: Array) -> str:
    return _text(
        f'comment: "A vehicle of kitti_carla. The body frame is that of its IMU {imu_name}"',
        "# The body frame in the vehicle's base_link.",
        *_matrix("T_base_body", T_base_imu),
    )


def camera_yaml(camera: Camera, rate_hz: float) -> str:
    lens, view = camera.lens, camera.view
    lines = [
        *_sensor("camera", camera.name, camera.T_imu_camera),
        f"rate_hz: {rate_hz:g}",
        f"resolution: {list(view.size_wh)}",
        "camera_model: pinhole",
        f"intrinsics: {_list(lens.intrinsics)}",
        f"distortion_model: {'equidistant' if lens.fisheye else 'radial-tangential'}",
        f"distortion_coefficients: {_list(lens.coefficients)}",
        *_caveats(camera),
    ]
    if lens.miss_px is not None:
        lines += [
            f"fit_error_px: {_number(lens.miss_px)}",
            f"exact_camera_matrix: {_list(view.K.ravel())}",
            f'exact_distortion_model: "{view.model.lower()}"',
            f"exact_distortion_coefficients: {_list(() if view.D is None else view.D)}",
        ]
    return _text(*lines, *[f"readout_s: {_number(camera.readout_s)}"] * bool(camera.readout_s))


def imu_yaml(name: str, imu: Imu, T_body_imu: Array, rate_hz: float) -> str:
    noise = [
        f"{key}: {_number(value)}" if imu.simulated else f"# {key}: unknown"
        for key, value in noise_figures(imu).items()
    ]
    return _text(*_sensor("imu", name, T_body_imu), f"rate_hz: {rate_hz:g}", *noise)


def states_yaml(comment: str) -> str:
    return _text(*_sensor("visual-inertial", comment, np.eye(4)))


def kalibr_camera_chain(cameras: Sequence[Camera]) -> str:
    lines = []
    for number, camera in enumerate(cameras):
        T_camera_imu, lens = invert(camera.T_imu_camera), camera.lens
        own = [*_caveats(camera), *_rows("T_cam_imu", T_camera_imu)]
        if number:
            own += _rows("T_cn_cnm1", T_camera_imu @ cameras[number - 1].T_imu_camera)
        overlaps = [n for n, other in enumerate(cameras) if n != number and _overlap(camera, other)]
        own += [
            f"cam_overlaps: {overlaps}",
            "camera_model: pinhole",
            f"distortion_coeffs: {_list(lens.coefficients)}",
            f"distortion_model: {'equidistant' if lens.fisheye else 'radtan'}",
            f"intrinsics: {_list(lens.intrinsics)}",
            f"resolution: {list(camera.view.size_wh)}",
            f"rostopic: {topics.NAMESPACE}/{topics.image_topic(camera.name)}",
            "timeshift_cam_imu: 0.0",
        ]
        lines += _group(f"cam{number}", own)
    return _text(*lines)


def kalibr_imu(name: str, imu: Imu, rate_hz: float) -> str:
    """Kalibr reads the keys at the top. OpenVINS reads Kalibr's result, which is `imu0`."""
    shared = [f"rostopic: {topics.NAMESPACE}/{topics.imu_topic(name)}"]
    shared.append(f"update_rate: {_number(rate_hz)}")
    for key, value in noise_figures(imu).items():
        if not value:
            shared.append(f"# A stand-in: this IMU's own is {'0' if imu.simulated else 'unknown'}.")
        shared.append(f"{key}: {_number(value or STAND_INS[key])}")
    result = [*shared, "model: kalibr", "time_offset: 0.0", *_rows("T_i_b", np.eye(4))]
    for key in ("Tw", "R_IMUtoGYRO", "Ta", "R_IMUtoACC"):
        result += _rows(key, np.eye(3))
    return _text(
        "# Kalibr reads these keys.",
        *shared,
        "# OpenVINS reads these.",
        *_group("imu0", [*result, *_rows("Tg", np.zeros((3, 3)))]),
    )


def _caveats(camera: Camera) -> list[str]:
    lines = []
    if (miss_px := camera.lens.miss_px) is not None:
        lines.append(f"# This lens is a fit to the true one, and misses by up to {miss_px:.2f} px.")
    if camera.readout_s:
        lines.append(
            f"# A rolling shutter reads it in {camera.readout_s:g} s. Stamps are the middle row's."
        )
    return lines


def _overlap(a: Camera, b: Camera) -> bool:
    """Whether their axes are closer than their horizontal fields reach."""

    def reach(camera: Camera) -> float:
        half = camera.view.size_wh[0] / 2 / float(camera.lens.intrinsics[0])
        return half if camera.lens.fisheye else math.atan(half)

    cosine = np.clip(a.T_imu_camera[:3, 2] @ b.T_imu_camera[:3, 2], -1, 1)
    return math.acos(cosine) < reach(a) + reach(b)


def _sensor(kind: str, comment: str, T_body_sensor: Array) -> list[str]:
    return [f"sensor_type: {kind}", f'comment: "{comment}"', *_matrix("T_BS", T_body_sensor)]


def _matrix(key: str, T: Array) -> list[str]:
    """In EuRoC's form."""
    data = ",\n         ".join(_list(row)[1:-1] for row in T)
    return _group(key, ["cols: 4", "rows: 4", f"data: [{data}]"])


def _rows(key: str, matrix: Array) -> list[str]:
    """In Kalibr's form, but indented, since OpenCV cannot read it otherwise."""
    return _group(key, [f"- {_list(row)}" for row in matrix])


def _group(key: str, lines: Iterable[str]) -> list[str]:
    return [f"{key}:", *(f"  {line}" for line in lines)]


def _list(values: Iterable[float]) -> str:
    return f"[{', '.join(map(_number, values))}]"


def _number(value: float) -> str:
    """Always with a point: PyYAML takes 1e-05 for text, and Kalibr refuses an integer."""
    return np.format_float_positional(round(float(value), 14) + 0.0, trim="0")


def _text(*lines: str) -> str:
    return "\n".join([*_START, *lines, ""])
