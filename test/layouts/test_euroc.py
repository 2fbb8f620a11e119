"""The euroc layout, from a drive round a circle whose every figure is known in closed form."""

import dataclasses
import math
import shutil

import cv2
import numpy as np
import pytest
import yaml
from layout_scenes import MS, turning

from kitti_carla_ros.campaign.estimate import drive_seconds
from kitti_carla_ros.campaign.merge import merge
from kitti_carla_ros.campaign.plan import load_campaign
from kitti_carla_ros.campaign.staging import STAGING, done_folder
from kitti_carla_ros.check.euroc import check_euroc
from kitti_carla_ros.check.folder import check_folder
from kitti_carla_ros.check.log import Log
from kitti_carla_ros.check.readings import check_readings
from kitti_carla_ros.core.inertial import Imu
from kitti_carla_ros.core.rectification import View
from kitti_carla_ros.core.rig import Rig
from kitti_carla_ros.core.sample import IMU_ROW, WHEEL_ROW, ImuReadings, Readings, Sample, Source
from kitti_carla_ros.datasets.conversion import convert_source
from kitti_carla_ros.datasets.inertial_files import read_wheels
from kitti_carla_ros.datasets.layouts import layout_named
from kitti_carla_ros.datasets.manifest import write_manifest
from kitti_carla_ros.datasets.options import Export
from kitti_carla_ros.datasets.readers.motion import MotionReader
from kitti_carla_ros.foreign.kalibr_chain import read_chain
from kitti_carla_ros.system.config_files import config_file
from kitti_carla_ros.system.yaml_models import read_yaml

SPEED, TURN, FRAMES = 10.0, 0.2, 8
# Upside down, 1 m ahead, 0.5 m to the left and 1.5 m up.
T_BASE_IMU = np.array([[1, 0, 0, 1], [0, -1, 0, 0.5], [0, 0, -1, 1.5], [0, 0, 0, 1.0]])
NOISY = Imu(T_BASE_IMU, 5 * MS, (1e-5, 2e-3), (2e-6, 3e-3))
K = np.array([[50, 0, 31.5], [0, 51, 23.5], [0, 0, 1.0]])
BARREL = (-0.2, 0.05, 1e-5, -2e-4, 0)
TRUTH = "mav0/state_groundtruth_estimate0"


def camera(left_m, D=BARREL, model="plumb_bob", ahead=1):
    """2 m ahead and 1.7 m up. It looks forward, or back where `ahead` is -1."""
    T = np.array([[0, 0, ahead, 2], [-ahead, 0, 0, left_m], [0, -1, 0, 1.7], [0, 0, 0, 1.0]])
    return View(np.linalg.inv(T), K, (64, 48), model, np.array(D))


def rig_of(imu=NOISY, rear=None, **changes):
    rear = rear or camera(0, (0.01, 0, 0, 0), "equidistant", -1)
    cameras = {"rear": rear, "b": camera(-0.2), "a": camera(0.2)}
    return dataclasses.replace(Rig.of_sensors({}, cameras, ["a", "b"], {"imu": imu}), **changes)


def samples(**changes):
    """The pair runs at 20 Hz and the rear camera at 5 Hz. Each image's red tells its stamp."""
    for start_ms in range(9700, 9700 + 100 * FRAMES, 100):
        stamps_ms = {"a": (0, 50), "b": (0, 50), "rear": (20,) * (start_ms % 200 == 0)}
        series = {
            name: {
                (start_ms + ms) * MS: np.full(
                    (48, 64, 3), ((start_ms + ms) // 10 % 256, 0, 0), "u1"
                )
                for ms in offsets
            }
            for name, offsets in stamps_ms.items()
        }
        poses = turning((start_ms + np.arange(100)) * MS, SPEED, TURN)
        sample = Sample((start_ms + 50) * MS, {}, poses, image_series=series)
        yield dataclasses.replace(sample, **changes)


def readings():
    stamps_ns = 9700 * MS + 2_500_000 + 5 * MS * np.arange(20 * FRAMES)
    measured, bias = np.zeros((2, len(stamps_ns)), IMU_ROW)
    measured["stamp_ns"] = bias["stamp_ns"] = stamps_ns
    bias["gyro"][:, 0], bias["accel"][:, 2] = 0.01 * stamps_ns / 1e9, 0.3
    measured["gyro"] = bias["gyro"] + (0, 0, -TURN)
    # It is pulled towards the circle's centre, which is 1 m behind it and 49.5 m to its left.
    measured["accel"] = bias["accel"] + (-(TURN**2), -(TURN**2) * 49.5, -9.81)
    wheels = np.zeros(25_000, WHEEL_ROW)
    wheels["stamp_ns"], wheels["x_y_yaw"][:, 2] = np.arange(25_000) * MS, np.arange(25_000) / 7
    return Readings({"imu": ImuReadings(measured, bias)}, wheels={"axle": wheels})


def write(folder, rig=None, layouts=("euroc",), sequence=0, **changes):
    source = Source(rig or rig_of(), samples(**changes), FRAMES, "circle", [], {}, True, readings)
    return "\n".join(
        convert_source(source, folder, Export(layouts=layouts, sequence=sequence))["remarks"]
    )


def loaded(path):
    """As Kalibr reads it."""
    return yaml.safe_load(path.read_text())


def findings(folder):
    check_euroc(folder, log := Log(""), "")
    return log


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    folder = tmp_path_factory.mktemp("euroc")
    assert write(folder) == ""
    return folder


@pytest.fixture
def sequence(dataset):
    return dataset / "euroc/00"


def test_every_image_is_there_in_grey_and_sorts_by_name(sequence):
    pair_ms, rear_ms = range(9700, 10500, 50), range(9820, 10500, 200)
    for name, stamps_ms, rate_hz in (
        ("cam0", pair_ms, 20),
        ("cam1", pair_ms, 20),
        ("cam2", rear_ms, 5),
    ):
        folder = sequence / "mav0" / name
        header, *lines = (folder / "data.csv").read_text().splitlines()
        stamps, names = zip(*(line.split(",") for line in lines), strict=True)
        assert header == "#timestamp [ns],filename"
        assert [int(stamp) for stamp in stamps] == [ms * MS for ms in stamps_ms]
        assert sorted(path.name for path in (folder / "data").iterdir()) == list(names)
        for file, ms in zip(names, stamps_ms, strict=True):
            image = cv2.imread(str(folder / "data" / file), cv2.IMREAD_UNCHANGED)
            assert image.shape == (48, 64) and image.dtype == np.uint8
            assert np.abs(image - 0.299 * (ms // 10 % 256)).max() < 0.51
        assert loaded(folder / "sensor.yaml")["rate_hz"] == rate_hz


def test_the_truth_is_the_imus_with_velocity_and_biases(sequence):
    rows = np.loadtxt(sequence / TRUTH / "data.csv", delimiter=",")
    assert rows[:, 0].tolist() == [ms * MS for ms in range(9700, 10500)]
    seconds = rows[:, 0] / 1e9
    yaw = TURN * (seconds - 1)
    cos, sin, zero = np.cos(yaw), np.sin(yaw), 0 * yaw
    x, y = 49.5 * sin + cos, 50 - 49.5 * cos + sin
    assert rows[:, 1:4] == pytest.approx(np.c_[x, y, zero + 1.5], abs=1e-8)
    quat_wxyz = np.c_[zero, np.cos(yaw / 2), np.sin(yaw / 2), zero]
    assert np.abs((rows[:, 4:8] * quat_wxyz).sum(axis=1)) == pytest.approx(1, abs=1e-8)
    assert rows[:, 8:11] == pytest.approx(TURN * np.c_[50 - y, x, zero], abs=1e-8)
    bias = np.c_[0.01 * seconds, zero, zero, zero, zero, zero + 0.3]
    assert rows[3:-3, 11:] == pytest.approx(bias[3:-3], abs=1e-8)


def test_the_calibration_is_relative_to_the_imu(sequence):
    T_imu_cam0 = [[0, 0, 1, 1], [1, 0, 0, 0.3], [0, 1, 0, -0.2], [0, 0, 0, 1]]
    own = loaded(sequence / "mav0/cam0/sensor.yaml")
    assert np.reshape(own["T_BS"]["data"], (4, 4)) == pytest.approx(np.array(T_imu_cam0))
    assert own["distortion_model"] == "radial-tangential"
    assert loaded(sequence / "mav0/imu0/sensor.yaml")["T_BS"]["data"] == np.eye(4).ravel().tolist()
    chain = loaded(path := sequence / "camchain-imucam.yaml")
    assert list(chain) == list(read_chain(path, read_yaml(path))) == ["cam0", "cam1", "cam2"]
    assert chain["cam0"]["T_cam_imu"] == pytest.approx(np.linalg.inv(T_imu_cam0))
    assert [row[3] for row in chain["cam1"]["T_cn_cnm1"]] == pytest.approx([-0.4, 0, 0, 1])
    assert chain["cam0"]["intrinsics"] == own["intrinsics"] == [50, 51, 31.5, 23.5]
    assert chain["cam0"]["distortion_coeffs"] == own["distortion_coefficients"] == [*BARREL[:4]]
    assert [cam["distortion_model"] for cam in chain.values()] == [
        "radtan",
        "radtan",
        "equidistant",
    ]
    assert [cam["cam_overlaps"] for cam in chain.values()] == [[1], [0], []]
    # Kalibr refuses integers here.
    assert {type(v) for v in (*own["intrinsics"], chain["cam0"]["timeshift_cam_imu"])} == {float}


def test_opencv_reads_what_openvins_asks_for(sequence):
    for path in sequence.rglob("*.yaml"):
        assert path.read_text().startswith("%YAML")  # as OpenCV 4 demands
        assert cv2.FileStorage(str(path), cv2.FILE_STORAGE_READ).root().keys()
    file = cv2.FileStorage(str(sequence / "imu.yaml"), cv2.FILE_STORAGE_READ)
    imu, flat = file.getNode("imu0"), loaded(sequence / "imu.yaml")
    assert {"model", "Tw", "Ta", "Tg", "R_IMUtoACC", "R_IMUtoGYRO"} < set(imu.keys())
    assert imu.getNode("gyroscope_noise_density").real() == flat["gyroscope_noise_density"] == 1e-5
    assert imu.getNode("gyroscope_random_walk").real() == flat["gyroscope_random_walk"] == 2e-6
    assert flat["update_rate"] == 200


@pytest.mark.parametrize("D", [(-0.3, 0.1, 1e-3, 0, -0.02), (0.5, -0.1, 0, 1e-3, 0, 0.9, 0, 0.02)])
def test_a_lens_that_kalibr_lacks_is_fitted_and_its_error_stated(tmp_path, D):
    remarks = write(tmp_path, rig_of(rear=camera(0, D), readouts_s={"rear": 0.02}))
    own = loaded(tmp_path / "euroc/00/mav0/cam2/sensor.yaml")
    assert own["exact_distortion_coefficients"] == list(D) and own["readout_s"] == 0.02
    assert "cannot express the lens of cam2" in remarks and "rolling shutter" in remarks

    def radial_tangential(x, y, k1, k2, p1, p2, k3=0, k4=0, k5=0, k6=0):
        s = x * x + y * y
        gain = (1 + s * (k1 + s * (k2 + s * k3))) / (1 + s * (k4 + s * (k5 + s * k6)))
        return (
            x * gain + 2 * p1 * x * y + p2 * (s + 2 * x * x),
            y * gain + 2 * p2 * x * y + p1 * (s + 2 * y * y),
        )

    def equidistant(x, y, *k):
        angle = np.arctan(radius := np.hypot(x, y))
        gain = angle * (1 + sum(c * angle ** (2 * n + 2) for n, c in enumerate(k))) / radius
        return x * gain, y * gain

    rays = np.random.default_rng(0).uniform(-1.1, 1.1, (2, 20_000))
    true = np.transpose(radial_tangential(*rays, *D)) * (50, 51) + (31.5, 23.5)
    seen = (np.abs(true - (31.5, 23.5)) < (32, 24)).all(axis=1) & (np.hypot(*rays) < 1.3)
    model = equidistant if own["distortion_model"] == "equidistant" else radial_tangential
    fitted = np.transpose(model(*rays, *own["distortion_coefficients"]))
    fitted = fitted * own["intrinsics"][:2] + own["intrinsics"][2:]
    cut = np.transpose(radial_tangential(*rays, *D[:4])) * (50, 51) + (31.5, 23.5)
    miss_px, cut_px = (np.hypot(*(pixels - true)[seen].T).max() for pixels in (fitted, cut))
    assert miss_px == pytest.approx(own["fit_error_px"], rel=0.3)
    assert miss_px < cut_px / 4
    assert not findings(tmp_path / "euroc/00").count("fault")


def test_an_exact_imu_keeps_its_zeros_and_kalibr_gets_figures_that_it_accepts(tmp_path):
    remarks = write(tmp_path, rig_of(Imu(T_BASE_IMU, 5 * MS, (1e-5, 0))))
    own, kalibr = (loaded(tmp_path / "euroc/00" / f) for f in ("mav0/imu0/sensor.yaml", "imu.yaml"))
    assert own["accelerometer_noise_density"] == 0 < kalibr["accelerometer_noise_density"]
    assert own["gyroscope_noise_density"] == kalibr["gyroscope_noise_density"] == 1e-5
    assert "accelerometer_noise_density" in remarks and "gyroscope_noise_density" not in remarks


@pytest.mark.parametrize(
    ("changes", "states"),
    [({"poses_estimated": True}, ["state_estimate0"]), ({"trajectory": None}, [])],
)
def test_only_the_truth_is_called_so(tmp_path, changes, states):
    write(tmp_path, rig_of(Imu(T_BASE_IMU, 5 * MS, simulated=False)), **changes)
    assert [path.name for path in tmp_path.glob("euroc/00/mav0/state*")] == states
    assert not findings(tmp_path / "euroc/00").problems


def test_it_needs_an_imu_and_a_camera_and_is_no_copy_of_the_colours():
    layout = layout_named("euroc")
    assert layout.lacks(rig_of()) == "" and layout.holds(rig_of()) == set()
    assert layout.lacks(rig_of(imus={}, cameras={})) == "an IMU and a camera"


def test_lost_files_are_restored(dataset, tmp_path):
    shutil.copytree(dataset, copy := tmp_path / "copy")
    files = {path: path.read_bytes() for path in (copy / "euroc").rglob("*.*")}
    for lost in ("mav0/cam1/data/*50000000.png", "mav0/cam0/data.csv", "*.yaml", f"{TRUTH}/*"):
        for path in list((copy / "euroc/00").glob(lost)):
            path.unlink()
    write(copy)
    assert {path: path.read_bytes() for path in (copy / "euroc").rglob("*.*")} == files


def test_a_campaign_of_the_shipped_rig_keeps_its_bags_and_merges(tmp_path):
    settings = read_yaml(config_file("visual_inertial"))
    slow = {"sensors": {side: {"rate_hz": 10} for side in ("left", "right")}}
    campaign = {"towns": "embedded-city", "conditions": {"a": {}, "b": slow}, "settings": settings}
    (file := tmp_path / "campaign.yaml").write_text(yaml.safe_dump(campaign, sort_keys=False))
    drives, root = load_campaign(file)[1], tmp_path / "out"
    assert drives[0].settings.only_in_bag == ["left", "right"] and not drives[0].settings.drops_bag
    fast_s, slow_s = (drive_seconds(drive.settings, on_carla=False) for drive in drives)
    assert fast_s > slow_s
    for number, drive in enumerate(drives):
        write(done_folder(root, drive), sequence=number)
    write_manifest(root, {"status": "finished", "source": "", "campaign": {}} | merge(root, drives))
    shutil.rmtree(root / STAGING)
    result = check_folder(root)
    assert [log.name for log in result.logs] == ["manifest.json", "euroc/00", "euroc/01"]
    assert not result.count("fault") + result.count("warning")


def test_a_sound_sequence_passes(sequence):
    log = findings(sequence)
    assert not log.problems and log.count("passed") == 4


def replacing(old, new):
    return lambda path: path.write_text(path.read_text().replace(old, new))


def halved(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


@pytest.mark.parametrize(
    ("file", "damage", "found"),
    [
        ("mav0/cam1/data/*9750000000.png", halved, "is not a whole PNG"),
        ("mav0/cam2/data/*9820000000.png", lambda path: path.unlink(), "is missing"),
        ("mav0/cam0/data.csv", halved, "cam0/data.csv: l"),
        ("mav0/imu0/data.csv", halved, "imu0/data.csv: l"),
        ("mav0/cam0/sensor.yaml", replacing("[64, 48]", "[48, 64]"), "says otherwise"),
        ("mav0/cam1/sensor.yaml", replacing("0.7,", "0.8,"), "another T_cam_imu for cam1"),
        ("camchain-imucam.yaml", replacing("51.0", "52.0"), "another intrinsics"),
        ("imu.yaml", replacing("0.002", "0.0"), "not positive"),
        ("mav0/imu0/data.csv", replacing(",-0.2,", ",0.2,"), "does not measure the motion"),
        ("mav0/imu0/data.csv", replacing(",-9.51", ",-0.97"), "does not measure the motion"),
    ],
)
def test_damage_is_found(sequence, tmp_path, file, damage, found):
    shutil.copytree(sequence, copy := tmp_path / "copy")
    damage(next(copy.glob(file)))
    assert found in "\n".join(finding.text for finding in findings(copy).problems)


def test_motion_holds_the_wheels_of_a_rig_without_a_lidar(tmp_path):
    T_base_axle = np.eye(4)
    T_base_axle[0, 3] = -1.4
    write(tmp_path, rig_of(wheels={"axle": T_base_axle}, frame_ids={"axle": "axle"}), ["motion"])
    folder = tmp_path / "motion/00"
    mount, rows = read_wheels(folder / "wheels")["axle"]
    assert (mount == T_base_axle).all() and (rows == readings().wheels["axle"]).all()
    assert math.isclose(
        np.loadtxt(folder / "wheels/axle/data.csv", delimiter=",")[-1, 5], 24_999 / 7
    )
    assert (MotionReader(folder, "00").T_base_lidar == np.eye(4)).all()
    assert "T_imu_lidar" not in loaded(folder / "imu/imu/imu.yaml")
    check_readings(folder, log := Log(""), "")
    assert not log.problems
    (folder / "wheels/axle/wheels.yaml").unlink()
    check_readings(folder, log, "")
    assert log.count("fault") == 1
