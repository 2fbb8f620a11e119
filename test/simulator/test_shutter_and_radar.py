"""Rolling shutters, pixel noise and radars, held to what the server shows at other instants."""

import carla
import cv2
import numpy as np
import pytest
from drives import server
from staging import stage

from kitti_carla_ros.core.rolling_shutter import rolling_maps
from kitti_carla_ros.core.sample import Gap
from kitti_carla_ros.sensors.camera import CameraSettings

CAMERA = {"type": "camera", "position_m": [0.3, 0, 1.7], "width": 240, "height": 160}
NO_EGO = np.eye(3, 4)  # a box round the camera, with nothing in it


def test_a_turn_skews_a_pole_by_the_computed_amount():
    K, yaw_radps, readout_s = np.array([[400, 0, 159.5], [0, 400, 119.5], [0, 0, 1]]), 1.0, 0.03
    still = [axis.astype("f4") for axis in np.meshgrid(range(320), range(240))]
    twist = np.array([[0, 0, 0], [0, -yaw_radps, 0]])  # to the left, with y down
    maps, _ = rolling_maps(still, K, np.full((240, 320), 20, "f4"), twist, readout_s, NO_EGO)
    pole = np.zeros((240, 320), "f4")
    pole[:, 158:162] = 1
    seen = cv2.remap(pole, *maps, cv2.INTER_LINEAR)
    middles = seen @ np.arange(320) / seen.sum(axis=1)
    turned_rad = yaw_radps * readout_s * (np.arange(240) - 119.5) / 240
    np.testing.assert_allclose(middles, 159.5 + 400 * np.tan(turned_rad), atol=0.05)


def shift_px(row, other):
    """How far along itself one row of pixels must move to fit the other best."""
    columns, shifts = np.arange(20, len(row) - 20), np.arange(-15, 15, 0.1)
    moved = (np.interp(columns + shift, range(len(other)), other) for shift in shifts)
    return shifts[np.argmin([np.abs(row[columns] - own).mean() for own in moved])]


def test_each_row_shows_what_the_server_renders_at_its_time():
    deep = CAMERA | {"depth": True}
    sensors = {
        "rolling": deep | {"readout_s": 0.1},
        "still": deep,
        "fast": CAMERA | {"rate_hz": 50},
    }
    with (
        server() as address,
        stage(address, sensors=sensors, control="topic") as staged,
    ):
        for _ in range(22):
            staged.drive.scene.driver.command(6, 0.6)
            (sample,) = staged.samples(1)
    rolling, series = sample.images["rolling"].mean(axis=2), sample.images_taken("fast")
    assert sample.trajectory.angular_velocity_base[50, 2] > 0.4
    assert [(ns - sample.stamp_ns) / 1e6 for ns in series] == [-40, -20, 0, 20, 40]
    still, skews_px = series[sample.stamp_ns].mean(axis=2), []
    for stamp_ns, image in series.items():
        row = round(79.5 + 160 * (stamp_ns - sample.stamp_ns) / 1e8)
        if np.ptp(rolling[row, 20:-20]) > 20:  # not the blank sky
            assert abs(shift_px(rolling[row], image.mean(axis=2)[row])) < 1
            skews_px.append(shift_px(rolling[row], still[row]))
    assert len(skews_px) >= 4 and np.ptp(skews_px) > 3
    bonnets = (sample.images[f"{name}_depth"] < 2.3 for name in ("rolling", "still"))
    rolling_px, still_px = (bonnet.sum() for bonnet in bonnets)
    assert still_px > 500 and rolling_px == pytest.approx(still_px, rel=0.02)


def test_pixel_noise_is_as_set_and_differs_from_image_to_image():
    add, grey = CameraSettings(noise_levels=3).errors([1]), np.full((200, 200, 3), 100, np.uint8)
    first, second = add(5, grey), add(6, grey)
    assert (first.mean(), first.std()) == pytest.approx((100, 3), abs=0.05)
    assert np.array_equal(first, add(5, grey)) and np.mean(first == second) < 0.2
    assert add(5, 0 * grey).max() < 20  # black does not wrap round


def test_a_radar_sees_a_car_recede_at_its_speed_and_no_road():
    sensors = {"radar": {"type": "radar", "position_m": [2.5, 0, 0.6], "horizontal_fov_deg": 6}}
    with server() as address, stage(address, cameras={"enabled": False}, sensors=sensors) as staged:
        car = staged.put("vehicle.audi.tt", "car", staged.ahead(12))
        car.apply_control(carla.VehicleControl(throttle=1, manual_gear_shift=True, gear=1))
        *_, before, sample, after = staged.samples(12)
    ((stamp_ns, points),) = sample.radar_series["radar"].items()
    old, now, new = (next(o for o in s.objects if not o.scenery) for s in (before, sample, after))
    speed_mps = np.linalg.norm(np.subtract(new.centre_map, old.centre_map)) / 0.2
    away_m = np.linalg.norm(now.centre_map - sample.trajectory.at(stamp_ns)[0, :3, 3]) - 2.5
    near = points[points["x"] < 30]
    assert len(near) > 100 and speed_mps > 1
    assert np.abs(near["x"] - away_m).max() < now.size_lwh[0] / 2 + 0.05
    np.testing.assert_allclose(near["velocity"], speed_mps, atol=0.1)


def test_images_that_slip_across_a_sweeps_end_are_each_kept_once():
    sensors = {"front": CAMERA | {"width": 32, "height": 24, "rate_hz": 20, "instance": True}}
    with server("slipping-tick") as address, stage(address, sensors=sensors) as staged:
        samples = staged.samples(14)
    assert len(samples) == 14 and not any(isinstance(sample, Gap) for sample in samples)
    counts = {len(sample.images_taken("front")) for sample in samples}
    stamps_ms = [ns / 1e6 for sample in samples for ns in sample.images_taken("front")]
    assert counts == {1, 2, 3} and set(np.diff(stamps_ms)) == {40, 50, 60}
