"""The detector as a task for the trainer."""

import hashlib
import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from torch import Tensor

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.detection.bev import bird_eye_map
from kitti_carla_ros.detection.checkpoint import detector_of, load_checkpoint
from kitti_carla_ros.detection.encoding import CLASSES
from kitti_carla_ros.detection.examples import Example, SampleAnnotations, draw_examples
from kitti_carla_ros.detection.losses import losses
from kitti_carla_ros.detection.network import Network
from kitti_carla_ros.detection.results import DISPLAY_SCORE, score_samples
from kitti_carla_ros.detection.samples import ObjectSample
from kitti_carla_ros.detection.settings import DetectorSettings, Grid
from kitti_carla_ros.learning.checkpoint import Checkpoint
from kitti_carla_ros.learning.run_log import Row
from kitti_carla_ros.system.progress import progress

TRUE_BGR, FOUND_BGR = (0, 220, 0), (60, 60, 255)
# With fewer, the backward pass of a strided 1 x 1 convolution corrupts the heap on AVX2 (2.13).
_LEAST_WIDTH = 8

_log = logging.getLogger(__name__)


class DetectionTask:
    score_title = "validation AP, moderate, R40"

    def __init__(
        self,
        settings: DetectorSettings,
        samples: Sequence[ObjectSample],
        validation: Sequence[ObjectSample] = (),
    ) -> None:
        if min(settings.network.widths) < _LEAST_WIDTH:
            raise KittiCarlaError(
                f"PyTorch can crash on a stage of under {_LEAST_WIDTH} channels; "
                "raise network.widths."
            )
        manners = {sample.boxes for sample in samples}
        if manners >= {"exact", "kitti"}:
            _log.warning(
                "warning: these folders mix exact boxes and KITTI's; see `convert --boxes`."
            )
        self.settings = settings.model_copy(update={"kitti_boxes": manners == {"kitti"}})
        self.samples, self.held_out = len(samples), len(validation)
        scenes = _read_scenes([*samples, *validation])
        self._scenes, self._validation = scenes[: len(samples)], validation
        _count_classes(self._scenes)
        self._shown = max(scenes[len(samples) :] or scenes, key=lambda scene: len(scene.classes))
        boxes = b"".join(scene.boxes_lidar.round(2).tobytes() for scene in self._scenes)
        self.data_id = f"{len(samples)} {hashlib.sha256(boxes).hexdigest()}"

    def new_network(self) -> Network:
        return Network(self.settings.network)

    def load(self, path: Path) -> Checkpoint[DetectorSettings]:
        return load_checkpoint(path)

    def examples(self, sample: int, rng: np.random.Generator) -> list[Example]:
        return draw_examples(self._scenes[sample], self.settings, rng)

    def losses(self, output: Tensor, *truth: Tensor) -> dict[str, Tensor]:
        return losses(output, *truth)

    def validate(self, model: Checkpoint[DetectorSettings]) -> Row:
        exact = all(sample.boxes == "exact" for sample in self._validation)  # as `detect` would
        detect = partial(detector_of(model), exact=exact)
        scores = score_samples(detect, self._validation) if self._validation else {}
        return {
            f"ap/{name} {metric}": ap[1]
            for name, score in scores.items()
            for metric in ("bev", "3d")
            if score.objects[1] and (ap := score.ap(metric))
        }

    def picture_bgr(self, model: Checkpoint[DetectorSettings]) -> Array:
        points, grid = self._shown.sample.points(), self.settings.grid
        found = np.array([one.box_lidar for one in detector_of(model)(points, DISPLAY_SCORE)])
        return sample_picture(bird_eye_map(points, grid), grid, self._shown.boxes_lidar, found)


def _read_scenes(samples: Sequence[ObjectSample]) -> list[SampleAnnotations]:
    """Reads every label and image size now, so that a bad file does not stop a run hours later."""
    return [
        SampleAnnotations.of(sample)
        for sample in progress(samples, "reading labels", len(samples), "samples")
    ]


def _count_classes(scenes: Sequence[SampleAnnotations]) -> None:
    seen = [scene.classes[scene.in_view(scene.boxes_lidar[:, :3])] for scene in scenes]
    counts = np.bincount(np.concatenate(seen), minlength=len(CLASSES))
    if not counts.any():
        raise KittiCarlaError(f"no label is a {' or '.join(CLASSES)}; record with more traffic.")
    named = dict(zip(CLASSES, counts, strict=True))
    _log.info("To train on: %s", ", ".join(f"{n} {name}" for name, n in named.items()))
    for name in (name for name, n in named.items() if not n):
        _log.warning("warning: no training label is a %s, so the model will not learn one.", name)


def sample_picture(bev: Array, grid: Grid, true_boxes: Array, found_boxes: Array) -> Array:
    """The map from above with x up; a box's line from its centre shows its heading."""
    grey = np.where(bev[2] > 0, 70 + 185 * bev[1], 0).astype(np.uint8)
    picture = cv2.cvtColor(grey, cv2.COLOR_GRAY2BGR)
    outline = np.array([0, 1, 1 + 1j, -1 + 1j, -1 - 1j, 1 - 1j, 1]) / 2
    for boxes, colour in ((true_boxes, TRUE_BGR), (found_boxes, FOUND_BGR)):
        for x, y, _, length, width, _, yaw in boxes:
            line = (outline.real * length + 1j * outline.imag * width) * np.exp(1j * yaw)
            cells = np.column_stack([line.imag + y - grid.y_m[0], line.real + x - grid.x_m[0]])
            cv2.polylines(picture, [(cells / grid.cell_m).astype(np.int32)], False, colour)
    return np.ascontiguousarray(picture[::-1, ::-1])
