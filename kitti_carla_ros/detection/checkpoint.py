"""Checkpoints: a network's weights and settings, and the training state of an unfinished run."""

import io
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.datasets.files import write_whole
from kitti_carla_ros.detection.bev import bird_eye_map
from kitti_carla_ros.detection.encoding import Detection, decode
from kitti_carla_ros.detection.network import Network
from kitti_carla_ros.detection.settings import DetectorSettings
from kitti_carla_ros.system.yaml_models import validated


@dataclass(frozen=True)
class Checkpoint:
    settings: DetectorSettings
    network: Network
    progress: dict[str, Any] | None = None

    def detect(self, points_lidar: Array, min_score: float) -> list[Detection]:
        """Detects as `Detector.detect` does, but through PyTorch."""
        bev = torch.from_numpy(bird_eye_map(points_lidar, self.settings.grid))[None]
        with torch.inference_mode():
            output = self.network.eval()(bev.to(next(self.network.parameters()).device))
        return decode(output[0].cpu().numpy(), self.settings.grid, min_score)

    def save(self, path: Path) -> None:
        content = {
            "settings": self.settings.model_dump(),
            "weights": self.network.state_dict(),
            "progress": self.progress,
        }
        data = io.BytesIO()
        torch.save(content, data)
        write_whole(path, data.getvalue())


def load_checkpoint(path: Path) -> Checkpoint:
    data = io.BytesIO(path.read_bytes())
    try:
        # weights_only, because a pickle from someone else could run any code.
        content = torch.load(data, map_location="cpu", weights_only=True)
        settings = validated(DetectorSettings, content["settings"], f"settings in {path}")
        network = Network(settings.network)
        network.load_state_dict(content["weights"])
        return Checkpoint(settings, network.eval(), content["progress"])
    except KittiCarlaError:
        raise
    except Exception as error:  # torch.load has no error type of its own
        raise KittiCarlaError(
            f"{path} is not a whole checkpoint from `kitti-carla train`; name a run's model.pt."
        ) from error
