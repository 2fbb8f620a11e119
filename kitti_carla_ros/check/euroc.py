"""Checks a EuRoC sequence: its files are whole and agree, and so do its IMU, images and poses."""

import itertools
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation, Slerp

from kitti_carla_ros.check.log import Log, counted
from kitti_carla_ros.check.readings import table_stamps_ns
from kitti_carla_ros.check.structure import verified_image
from kitti_carla_ros.check.turns import seen_turn, sharpest_turns
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.core.inertial import GRAVITY_MPS2
from kitti_carla_ros.datasets.euroc.descriptions import STAND_INS
from kitti_carla_ros.datasets.kitti.images import read_image
from kitti_carla_ros.datasets.layouts.euroc import BODY, CAMERA_CHAIN, ESTIMATE, KALIBR_IMU, TRUTH
from kitti_carla_ros.system.yaml_models import read_yaml

_COARSE_FIT_PX = 1.0
_UNCOVERED_S, _HOLE_S = 0.1, 0.25
_SPANS, _SPAN_NS, _SHORTEST_SPAN_NS = 12, 500_000_000, 100_000_000
# More than the unknown bias of a real MEMS unit, and a share of the motion itself.
_SPIN_MISS_RADPS, _FORCE_MISS_MPS2, _SHARE = 0.05, 1.0, 0.2
_FEWEST_TURNS, _TURN_SHARE = 3, 0.4


def check_euroc(folder: Path, log: Log, cure: str) -> None:
    """`folder` is the one that holds mav0."""
    body = folder / BODY
    cameras, imus = (sorted({body / f"{k}0", *body.glob(f"{k}[0-9]*/")}) for k in ("cam", "imu"))
    states = [body / name for name in (TRUTH, ESTIMATE) if (body / name).is_dir()]
    stamps_ns: dict[Path, Array] = {}
    for sensor in (*imus, *states):
        with log.checking("readings", cure):
            _mount(sensor)
            stamps_ns[sensor] = table_stamps_ns(sensor / "data.csv")
    with log.checking("readings"):
        log.passed(f"{counted(len(stamps_ns), 'whole table')} with rising stamps")
    images: dict[Path, dict[int, str]] = {}
    for camera in cameras:
        with log.checking("images", cure):
            images[camera] = _check_images(camera, log, cure)
            if imus[0] in stamps_ns and images[camera]:
                _check_cover(imus[0], stamps_ns[imus[0]], camera, [*images[camera]], log)
    with log.checking("images"):
        log.passed(counted(sum(map(len, images.values())), "whole grey image"))
    if (folder / CAMERA_CHAIN).exists() or (folder / KALIBR_IMU).exists():
        with log.checking("Kalibr's files", cure):
            _check_kalibr(folder, cameras, log)
    with log.checking("IMU against images"):
        if log.failed("readings") or log.failed("images"):
            log.skipped("their files have a fault of their own")
        else:
            _check_turns(imus[0], stamps_ns[imus[0]], images, log)
    for state in states:
        with log.checking("IMU against poses"):
            if log.failed("readings"):
                log.skipped("the tables have a fault of their own")
            else:
                _check_motion(imus[0], stamps_ns[imus[0]], state, stamps_ns[state], log)


def _numbers(path: Path, values: Any, keys: str, shape: tuple[int, ...] = ()) -> Array:
    """The numbers under a path of keys, such as "T_BS data"."""
    try:
        for key in keys.split():
            values = values[key]
        if np.isfinite(numbers := np.array(values, float).reshape(shape)).all():
            return numbers
    except (KeyError, TypeError, ValueError):
        pass
    raise KittiCarlaError(f"{path}: has no whole {keys}: it is cut or damaged.")


def _mount(sensor: Path) -> Array:
    path = sensor / "sensor.yaml"
    T_body_sensor = _numbers(path, read_yaml(path), "T_BS data", (4, 4))
    R = T_body_sensor[:3, :3]
    if not np.allclose(R @ R.T, np.eye(3), atol=1e-3) or np.linalg.det(R) < 0:
        raise KittiCarlaError(f"{path}: its T_BS holds no rotation.")
    return T_body_sensor


def _check_images(camera: Path, log: Log, cure: str) -> dict[int, str]:
    """Returns their files' names by stamp."""
    path, table = camera / "sensor.yaml", camera / "data.csv"
    _mount(camera)
    description = read_yaml(path)
    size_wh = tuple(_numbers(path, description, "resolution", (2,)))
    miss_px = _numbers(path, {"fit_error_px": 0} | description, "fit_error_px")
    if miss_px > _COARSE_FIT_PX:
        log.warn(path, f"has a fitted lens that misses by {miss_px:.1f} px; use its exact one.")
    names: dict[int, str] = {}
    with table.open(errors="replace") as lines:
        for number, line in enumerate(itertools.islice(lines, 1, None), 2):
            stamp, _, name = (part.strip() for part in line.partition(","))
            whole = stamp.isdecimal() and int(stamp) < 2**63 and name == f"{stamp}.png"
            if not whole or int(stamp) <= next(reversed(names), -1):
                raise KittiCarlaError(f"{table}: line {number} is not a later stamp and its PNG.")
            names[int(stamp)] = name
            with log.checking("images", cure):
                _check_image(camera / "data" / name, size_wh)
    if (unlisted := sum(1 for _ in camera.glob("data/*.png")) - len(names)) > 0:
        log.fault(table, f"lacks {counted(unlisted, 'image')} of its folder: it is cut short.")
    elif not names:
        log.warn(table, "lists no image.")
    return names


def _check_image(path: Path, size_wh: tuple[float, ...]) -> None:
    if (found := verified_image(path)[0]) != size_wh:
        raise KittiCarlaError(f"{path}: is {found[0]}x{found[1]}, and sensor.yaml says otherwise.")
    with Image.open(path) as image:
        if image.mode != "L" and not image.mode.startswith("I"):  # TUM VI has 16 bits
            raise KittiCarlaError(f"{path}: is not grey.")


def _check_cover(imu: Path, read_ns: Array, camera: Path, taken_ns: list[int], log: Log) -> None:
    if (beyond_s := max(read_ns[0] - taken_ns[0], taken_ns[-1] - read_ns[-1]) / 1e9) > _UNCOVERED_S:
        log.warn(
            imu / "data.csv",
            f"lacks {beyond_s:.2f} s at an end of the images of {camera.name}: it is cut short, "
            "the sensor stopped, or their clocks differ.",
        )


def _check_kalibr(folder: Path, cameras: list[Path], log: Log) -> None:
    path, T_body_imu = folder / CAMERA_CHAIN, _mount(folder / BODY / "imu0")
    chain = read_yaml(path)
    for camera in cameras:
        own = camera / "sensor.yaml"
        description, name = read_yaml(own), camera.name
        T_camera_imu = _numbers(path, chain, f"{name} T_cam_imu", (4, 4))
        pairs = {"T_cam_imu": (_mount(camera) @ T_camera_imu, T_body_imu)}
        for key, own_key, count in (
            ("intrinsics", "intrinsics", 4),
            ("distortion_coeffs", "distortion_coefficients", 4),
            ("resolution", "resolution", 2),
        ):
            stated = _numbers(path, chain, f"{name} {key}", (count,))
            pairs[key] = stated, _numbers(own, description, own_key, (count,))
        for key, pair in pairs.items():
            if not np.allclose(*pair, rtol=0, atol=1e-6):
                log.fault(path, f"has another {key} for {name} than its sensor.yaml.")
    path = folder / KALIBR_IMU
    imu = read_yaml(path)
    for key in STAND_INS:
        if min(_numbers(path, imu, keys) for keys in (key, f"imu0 {key}")) <= 0:
            log.fault(path, f"has a {key} that is not positive, which Kalibr refuses.")
    log.passed("they agree with each sensor.yaml")


def _check_turns(imu: Path, read_ns: Array, images: dict[Path, dict[int, str]], log: Log) -> None:
    """In the sharpest turns, each camera's images must turn as the gyroscope and the mounts say."""
    gyro, fitting = _rows(imu, 0, len(read_ns), 6)[:, :3], {}
    for camera, names in images.items():
        own = read_yaml(path := camera / "sensor.yaml")
        fu, fv, cu, cv = _numbers(path, own, "intrinsics", (4,))
        K = np.array([[fu, 0, cu], [0, fv, cv], [0, 0, 1]])
        lens = K, _numbers(path, own, "distortion_coefficients", (4,))
        R_camera_imu = Rotation.from_matrix(_mount(camera)[:3, :3].T @ _mount(imu)[:3, :3])
        taken_s, read_s = ((ns - read_ns[0]) / 1e9 for ns in (np.array([*names]), read_ns))
        files, shares = [*names.values()], []
        for run, turn in sharpest_turns(taken_s, read_s, gyro) if len(names) > 1 else ():
            greys = (read_image(camera / "data" / f, cv2.IMREAD_GRAYSCALE) for f in files[run])
            seen = seen_turn(greys, *lens, own.get("distortion_model") == "equidistant")
            if seen is not None:
                miss = seen.inv() * R_camera_imu * turn * R_camera_imu.inv()
                shares.append(miss.magnitude() / turn.magnitude())
        if len(shares) >= _FEWEST_TURNS and (share := np.median(shares)) > _TURN_SHARE:
            log.warn(
                path,
                f"its images' turns miss the gyroscope's by {share:.0%}: its T_BS, lens or clock "
                "is wrong.",
            )
        elif len(shares) >= _FEWEST_TURNS:
            fitting[camera.name] = share
    if fitting:
        worst = max(fitting.values())
        log.passed(f"{', '.join(fitting)} turn as the gyroscope does, within {worst:.0%}")
    elif not any(finding.check == "IMU against images" for finding in log.problems):
        log.skipped("there are too few turns, or too little texture")


def _check_motion(imu: Path, read_ns: Array, state: Path, posed_ns: Array, log: Log) -> None:
    """Integrates the IMU over short spans, and compares that with the turn and the velocity."""
    first_ns, last_ns = max(read_ns[0], posed_ns[0]), min(read_ns[-1], posed_ns[-1])
    span_ns = min(_SPAN_NS, last_ns - first_ns)
    R_state_imu = Rotation.from_matrix(_mount(state)[:3, :3].T @ _mount(imu)[:3, :3])
    found = []
    starts_ns = np.linspace(0, last_ns - first_ns - span_ns, _SPANS).astype(np.int64) + first_ns
    for start_ns in np.unique(starts_ns) if span_ns >= _SHORTEST_SPAN_NS else ():
        first, stop = np.searchsorted(read_ns, (start_ns, start_ns + span_ns))
        if stop - first < 3:
            continue
        before = np.searchsorted(posed_ns, read_ns[first], "right") - 1
        after = np.searchsorted(posed_ns, read_ns[stop - 1]) + 1
        read_s, posed_s = (
            (ns - start_ns) / 1e9 for ns in (read_ns[first:stop], posed_ns[before:after])
        )
        if max(np.diff(read_s).max(), np.diff(posed_s).max()) <= _HOLE_S:
            readings, states = _rows(imu, first, stop, 6), _rows(state, before, after, 16)
            found.append(_misses(read_s, readings, posed_s, states, R_state_imu))
    if not found:
        log.skipped("they share too little time")
        return
    spin, force, spin_miss, force_miss = np.transpose(found)
    wrong = spin_miss > _SPIN_MISS_RADPS + _SHARE * spin
    wrong |= force_miss > _FORCE_MISS_MPS2 + _SHARE * force
    figures = f"{np.median(spin_miss):.4f} rad/s and {np.median(force_miss):.3f} m/s^2"
    if wrong.mean() > 0.25:
        log.warn(
            imu / "data.csv",
            f"does not measure the motion of {state.name} in {wrong.sum()} of {len(wrong)} spans, "
            f"and typically misses by {figures}: its mount, units or clock are wrong, it is very "
            "noisy, or the poses' z is not up.",
        )
    else:
        log.passed(f"it measures their motion within {figures}")


def _rows(sensor: Path, first: int, stop: int, columns: int) -> Array:
    """Some rows of a sound table, without their stamps."""
    with (path := sensor / "data.csv").open() as lines:
        rows = np.loadtxt(itertools.islice(lines, first + 1, stop + 1), delimiter=",", ndmin=2)
    rows = rows[:, 1:]
    if rows.shape[1] != columns or not np.isfinite(rows).all():
        raise KittiCarlaError(f"{path}: its rows are not a stamp and {columns} finite numbers.")
    if columns > 6 and not np.allclose(np.linalg.norm(rows[:, 3:7], axis=1), 1, atol=1e-2):
        raise KittiCarlaError(f"{path}: has a quaternion whose length is not 1.")
    return rows


def _misses(
    read_s: Array, readings: Array, posed_s: Array, states: Array, R_state_imu: Rotation
) -> Array:
    """The true mean turn rate and acceleration, and how far the IMU's are from each."""
    R_map_imu = Slerp(posed_s, Rotation.from_quat(states[:, (4, 5, 6, 3)]))(read_s) * R_state_imu
    gyro, accel = np.hsplit(readings - states[0, 10:], 2)
    steps_s, span_s = np.diff(read_s)[:, None], read_s[-1] - read_s[0]

    def mean(values: Array) -> Array:
        return np.asarray(((values[1:] + values[:-1]) / 2 * steps_s).sum(axis=0) / span_s)

    spin = (R_map_imu[:-1].inv() * R_map_imu[1:]).as_rotvec().sum(axis=0) / span_s
    ends = np.array([np.interp(read_s[[0, -1]], posed_s, axis) for axis in states[:, 7:10].T])
    force = (ends[:, 1] - ends[:, 0]) / span_s
    measured_force = mean(R_map_imu.apply(accel)) - (0, 0, GRAVITY_MPS2)
    return np.asarray(
        np.linalg.norm([spin, force, mean(gyro) - spin, measured_force - force], axis=1)
    )
