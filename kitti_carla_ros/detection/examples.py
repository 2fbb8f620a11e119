"""Training examples: bird's-eye maps, their targets, and masks of the labelled cells."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array, project, transform_points
from kitti_carla_ros.detection.augmentation import Augmentation, measured_otherwise
from kitti_carla_ros.detection.crowns import with_crowns
from kitti_carla_ros.detection.encoding import CAR, CLASSES, HEAT, PEDESTRIAN, cell_centres, encode
from kitti_carla_ros.detection.ground import LEVEL_Z_M
from kitti_carla_ros.detection.inference import ground_for, map_for
from kitti_carla_ros.detection.pasting import with_copies
from kitti_carla_ros.detection.samples import ObjectSample
from kitti_carla_ros.detection.settings import Architecture, DetectorSettings, Grid, Training
from kitti_carla_ros.detection.vehicle_changes import with_other_vehicles

# The benchmark forgives taking a van for a car, or a seated person for a pedestrian.
CLASS_OF_TYPE = {name.lower(): n for n, name in enumerate(CLASSES)} | {
    "van": CAR,
    "person_sitting": PEDESTRIAN,
}
_BEHIND_M = 2.0  # the part of an object that may lie behind the grid
OBJECT_CROP_SHARE = 0.65
_BARE_GROUND_M, _BARE_GROUND_WEIGHT = 0.4, 0.1


class Example(NamedTuple):
    bev: Array  # the map
    targets: Array  # (OUTPUTS, rows / STRIDE, columns / STRIDE)
    box_weights: Array  # (rows / STRIDE, columns / STRIDE)
    labelled: Array  # the same shape; False outside the camera's view, where nothing has a label


@dataclass(frozen=True)
class SampleAnnotations:
    """A training sample's boxes and calibration: all but its scan."""

    sample: ObjectSample
    boxes_lidar: Array  # (N, 7)
    classes: Array
    P_lidar: Array  # (3, 4), to the pixels of image_2

    @classmethod
    def of(cls, sample: ObjectSample) -> "SampleAnnotations":
        calibration = sample.calibration
        objects = [label for label in sample.labels if label.type.lower() in CLASS_OF_TYPE]
        if any(min(label.size_hwl) <= 0 for label in objects):
            raise KittiCarlaError(
                f"sample {sample.name} in {sample.reader.folder} labels an object without a 3D "
                "size; correct it, or make it DontCare."
            )
        return cls(
            sample,
            np.array([label.box_lidar(calibration) for label in objects]).reshape(-1, 7),
            np.array([CLASS_OF_TYPE[label.type.lower()] for label in objects], dtype=int),
            calibration.P_left @ calibration.T_cam0_lidar,
        )

    def in_view(self, points_lidar: Array) -> Array:
        """Marks the points between the image's left and right edges, at any height."""
        pixels, depth = project(self.P_lidar, points_lidar)
        inside = (pixels[:, 0] >= 0) & (pixels[:, 0] < self.sample.image_size_wh[0])
        return np.asarray(inside & (depth > 0))


def draw_examples(
    scene: SampleAnnotations, settings: DetectorSettings, rng: np.random.Generator
) -> list[Example]:
    """Augmented whole maps, or crops of them, as the settings say."""
    training, points = settings.training, scene.sample.points()
    grid = settings.grid.window(training.crop_cells) if training.crop_cells else settings.grid
    if training.crop_cells:  # most of a scan is out of every crop's reach
        points = points.compress(points[:, 0] > settings.grid.x_m[0] - _BEHIND_M, axis=0)
    points = measured_otherwise(points, training, rng)
    ground = ground_for(settings.network, points)
    scene = replace(scene, boxes_lidar=ground.levelled(scene.boxes_lidar))
    scene, points = _refurnished(scene, ground.levelled(points), training, rng)
    examples = []
    for _ in range(training.crops_per_sample):
        change = Augmentation.draw(training, rng)
        if training.crop_cells:
            subject = _crop_subject(scene, points, settings.grid, rng)
            change = change.placing(subject, rng.uniform(-0.7, 0.7, 2) * grid.x_m[1])
        examples.append(make_example(scene, points, settings.network, grid, change))
    return examples


def _refurnished(
    scene: SampleAnnotations, points: Array, training: Training, rng: np.random.Generator
) -> tuple[SampleAnnotations, Array]:
    """A levelled scene with other vehicles, more people and posts, and more trees."""
    boxes, classes, in_view = scene.boxes_lidar, scene.classes, scene.in_view
    if tries := training.vehicle_copies:
        points, boxes, classes = with_other_vehicles(points, boxes, classes, in_view, tries, rng)
    if tries := training.copies:
        points, more = with_copies(points, boxes, classes, in_view, tries, rng)
        boxes, classes = np.vstack([boxes, more]), np.r_[classes, np.full(len(more), PEDESTRIAN)]
    if training.crowns:
        points = with_crowns(points, training.crowns, rng)
    return replace(scene, boxes_lidar=boxes, classes=classes), points


def make_example(
    scene: SampleAnnotations, points: Array, network: Architecture, grid: Grid, change: Augmentation
) -> Example:
    A_grid_lidar = change.matrix
    targets, box_weights = encode(change.boxes(scene.boxes_lidar), scene.classes, grid)
    x, y = np.meshgrid(*cell_centres(grid), indexing="ij")
    cells = np.column_stack([x.ravel(), y.ravel(), np.zeros(x.size)])
    labelled = scene.in_view(transform_points(np.linalg.inv(A_grid_lidar), cells)).reshape(x.shape)
    labelled |= targets[HEAT].any(axis=0)
    return Example(map_for(network, points, grid, A_grid_lidar), targets, box_weights, labelled)


def _crop_subject(
    scene: SampleAnnotations, points: Array, grid: Grid, rng: np.random.Generator
) -> Array:
    """Chooses what a crop shows: an object, with all classes equally likely, or a point in view."""
    reachable = _on_grid(scene.boxes_lidar[:, :3], grid)
    if reachable.any() and rng.random() < OBJECT_CROP_SHARE:
        kind = rng.choice(np.unique(scene.classes[reachable]))
        return np.asarray(rng.choice(scene.boxes_lidar[reachable & (scene.classes == kind), :3]))
    some = points[rng.integers(len(points), size=500), :3] if len(points) else points[:, :3]
    some = some[_on_grid(some, grid) & scene.in_view(some)].astype(float)
    if not len(some):
        return np.array([sum(grid.x_m) / 2, sum(grid.y_m) / 2, 0])
    # Far surfaces have fewer points, but mislead as often as near ones. Bare ground seldom does.
    weights = np.sum(some**2, axis=1)
    weights[some[:, 2] < LEVEL_Z_M + _BARE_GROUND_M] *= _BARE_GROUND_WEIGHT
    return np.asarray(rng.choice(some, p=weights / weights.sum()))


def _on_grid(points: Array, grid: Grid) -> Array:
    low, high = np.array([grid.x_m, grid.y_m, grid.z_m]).T
    return np.asarray(((points >= low) & (points < high)).all(axis=1))
