from pathlib import Path

import numpy as np
import pytest
from box_scenes import CALIBRATION, IMAGE_WH, TINY, box, write_dataset, write_sample
from scipy.special import logit

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.datasets.kitti.labels import DONT_CARE, Label, label_from_box
from kitti_carla_ros.detection.augmentation import Augmentation
from kitti_carla_ros.detection.bev import bird_eye_map
from kitti_carla_ros.detection.encoding import (
    CLASSES,
    HEAT,
    OFFSET,
    Z,
    cell_centres,
    decode,
    encode,
)
from kitti_carla_ros.detection.examples import SampleAnnotations, draw_examples, make_example
from kitti_carla_ros.detection.ground import LEVEL_Z_M
from kitti_carla_ros.detection.samples import find_samples, find_splits
from kitti_carla_ros.detection.settings import PRESETS, Grid
from kitti_carla_ros.detection.slices import LOWEST_M, SLICE_M, SLICES
from kitti_carla_ros.learning.settings import changed
from kitti_carla_ros.system.yaml_models import read_yaml

GRID = PRESETS["small"].grid
OBJECTS = [
    ("Car", box("Car", 20.13, 3.07, 2.9)),
    ("Pedestrian", box("Pedestrian", 12.5, -2.41, -1.2)),
    ("Cyclist", box("Cyclist", 30.77, -6.3, 0.4)),
]


def as_output(targets):
    output = targets.copy()
    output[HEAT] = logit(targets[HEAT].clip(1e-6, 0.99))
    return output


def scene_of(folder, *args, **kwargs):
    write_sample(folder, "000000", *args, **kwargs)
    return SampleAnnotations.of(find_samples(folder)[0])


def example_of(scene, grid, change):
    points = scene.sample.points()
    return make_example(scene, points, PRESETS["sfa3d"].network, grid, change)


def test_the_map_holds_the_highest_point_and_the_density():
    grid = Grid(x_m=(0, 16), y_m=(-16, 16), z_m=(-2, 2), rows=16)
    cell = [(3.5, -14.5, -1, 0.9), (3.2, -14.1, 1, 0.25), (3.9, -14.9, 0, 0.7)]
    outside = [(-0.5, 0, 0, 1), (16, 0, 0, 1), (3.5, -14.5, 2.1, 1), (np.nan, 0, 0, 1)]
    bev = bird_eye_map(np.array(cell + outside + [(9, 9, 0, 255)] * 300), grid)
    assert bev.shape == (3, 16, 32) and np.count_nonzero(bev) == 6
    assert bev[:, 3, 1] == pytest.approx([0.25, 0.75, np.log(4) / np.log(64)])
    assert bev[:, 9, 25] == pytest.approx([1, 0.5, 1])


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("flip", [False, True])
@pytest.mark.parametrize("angle", [0, 0.5, -0.3])
def test_targets_decode_to_the_boxes_round_the_moved_points(tmp_path, preset, flip, angle):
    grid, scale = PRESETS[preset].grid, 1.04
    scene = scene_of(tmp_path, OBJECTS)
    example = example_of(scene, grid, Augmentation(flip, angle, scale, (0, 0, 0.2)))
    found = {one.type: one.box_lidar for one in decode(as_output(example.targets), grid, 0.5)}
    assert list(found) == list(CLASSES)
    rows, columns = np.nonzero(example.bev[0] > 0.5)
    raised = grid.x_m[0] + 1j * grid.y_m[0] + (rows + 0.5 + 1j * (columns + 0.5)) * grid.cell_m
    for (kind, _), (x, y, z, *size, yaw) in zip(OBJECTS, scene.boxes_lidar, strict=True):
        centre = complex(x, -y if flip else y) * np.exp(1j * angle) * scale
        heading = np.exp(1j * (angle + (-yaw if flip else yaw)))
        expected = [centre.real, centre.imag, z * scale + 0.2, *np.multiply(size, scale)]
        assert found[kind] == pytest.approx([*expected, np.angle(heading)], abs=1e-5)
        # The map moved with the box, and its roof still slopes down to the front.
        near = np.abs(raised - centre) < 3
        local = (raised[near] - centre) / heading
        assert np.abs(local.real).max() == pytest.approx(size[0] * scale / 2, abs=0.08)
        assert np.abs(local.imag).max() == pytest.approx(size[1] * scale / 2, abs=0.08)
        assert np.corrcoef(local.real, example.bev[1, rows[near], columns[near]])[0, 1] < -0.9


def test_a_peak_beside_the_centre_gives_the_same_box_once():
    car = OBJECTS[0][1]
    output = as_output(encode(car[None], np.array([0]), GRID)[0])
    row, column = np.unravel_index(output[0].argmax(), GRID.output_shape)
    output[0, row - 1, column], output[0, row + 1, column + 1] = 8, 7
    (found,) = decode(output, GRID, 0.5)
    assert found.box_lidar == pytest.approx(car, abs=1e-5)


def test_all_that_the_camera_sees_counts_as_background_and_nothing_else(tmp_path):
    hidden = box("Car", 45, 10, 0)
    region = Label(DONT_CARE, box_2d=label_from_box("Car", hidden, CALIBRATION, IMAGE_WH).box_2d)
    cut_off = ("Car", box("Car", 10, -8, 0))
    scene = scene_of(tmp_path, [*OBJECTS, cut_off], unlabelled=[hidden], extra_labels=[region])
    xs, ys = cell_centres(GRID)
    for side in (1, -1):
        labelled = example_of(scene, GRID, Augmentation(flip=side < 0)).labelled
        places = {(30, 20): 1, (30, 23): 0, (2, 10): 0, (45, 10): 1, (10, -8): 1}
        for (x, y), expected in places.items():
            assert labelled[np.abs(xs - x).argmin(), np.abs(ys - side * y).argmin()] == expected


def test_crops_keep_each_target_on_its_object_whatever_the_ground_does(tmp_path):
    scene, rng, centres = scene_of(tmp_path, OBJECTS[:1]), np.random.default_rng(0), 0
    points = scene.sample.points()
    points[:, 2] += 0.05 * points[:, 0]
    points.tofile(scene.sample.reader.path("scan", 0))
    scene.boxes_lidar[:, 2] += 0.05 * scene.boxes_lidar[:, 0]
    # A remodelled car has another height, and a crown would be taken for the roof.
    settings = changed(PRESETS["small"], vehicle_copies=0, crowns=0)
    for _ in range(5):
        for example in draw_examples(scene, settings, rng):
            for row, column in np.argwhere(example.targets[0] == 1):
                assert np.abs(example.targets[OFFSET, row, column]).max() <= 0.5
                voxels = example.bev[:SLICES, 2 * row : 2 * row + 2, 2 * column : 2 * column + 2]
                roof_z = LEVEL_Z_M + LOWEST_M + SLICE_M * (3 + voxels[3:].max(axis=(1, 2)).argmax())
                (centre_z,) = example.targets[Z, row, column] + np.mean(GRID.z_m)
                assert roof_z - centre_z == pytest.approx(0.5, abs=0.25)
                assert centre_z == pytest.approx(LEVEL_Z_M + 0.75, abs=0.3)
                centres += 1
    assert centres >= 10


def test_an_empty_sample_is_all_background(tmp_path):
    scene = scene_of(tmp_path, [])
    scene.sample.reader.path("scan", 0).write_bytes(b"")
    for example in draw_examples(scene, TINY, np.random.default_rng(0)):
        assert example.labelled.any() and not example.targets.any() and not example.bev.any()


def test_real_labels_land_on_their_points(data_dir):
    (pedestrian, *_) = map(SampleAnnotations.of, find_samples(data_dir / "kitti_object"))
    example = example_of(pedestrian, GRID, Augmentation(True, 0.4))
    ((row, column),) = np.argwhere(example.targets[1] == 1)
    top = example.bev[1, 4 * row - 2 : 4 * row + 6, 4 * column - 2 : 4 * column + 6].max()
    z, height = pedestrian.boxes_lidar[0, [2, 5]]
    assert GRID.z_m[0] + top * np.ptp(GRID.z_m) == pytest.approx(z + height / 2, abs=0.15)


def test_several_folders_join_with_their_own_splits(tmp_path):
    first, second = write_dataset(tmp_path / "a/object", 2), write_dataset(tmp_path / "b", 3)
    (second / "ImageSets/train.txt").unlink()
    train, validation = find_splits([first.parent, second / "training", first])
    assert len(set(train)) == len(train) == 4
    assert [sample.name for sample in validation] == ["000001", "000002"]
    (first / "training/velodyne/000000.bin").unlink()
    with pytest.raises(KittiCarlaError, match="no scan"):
        find_splits([first])


@pytest.mark.parametrize("preset", PRESETS)
def test_the_shipped_settings_files_are_the_presets(preset):
    path = Path(__file__).parents[2] / f"config/detector-{preset}.yaml"
    assert read_yaml(path) == PRESETS[preset].model_dump(mode="json")


def test_a_settings_file_changes_only_what_it_fills(tmp_path):
    path = tmp_path / "mine.yaml"
    path.write_text("grid:\ntraining:\n  epochs:\n  seed: 3\n")
    assert changed(PRESETS["sfa3d"], path, seed=0, batch_size=None) == PRESETS["sfa3d"]
    path.write_text("grid: {y_m: [-30, 30]}")
    with pytest.raises(KittiCarlaError, match="multiples of 16"):
        changed(PRESETS["small"], path)
