"""Runs an exported detector through ONNX Runtime, with no need of PyTorch."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any, Literal

import numpy as np

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.detection.bev import bird_eye_map
from kitti_carla_ros.detection.encoding import Detection, decode
from kitti_carla_ros.detection.settings import SHIPPED_MODEL, DetectorSettings
from kitti_carla_ros.system.extras import require
from kitti_carla_ros.system.yaml_models import Model, validated

METADATA_KEY = "kitti_carla"
INPUT, OUTPUT = "bev", "heads"
PROVIDERS = {
    "cpu": "CPUExecutionProvider",
    "cuda": "CUDAExecutionProvider",
    "tensorrt": "TensorrtExecutionProvider",
}
SHIPPED_NOTICE = (
    "Using the shipped model, which knows only the embedded towns and the default LiDAR. "
    "For real KITTI, the model `kitti` is shipped too; for CARLA's towns, train your own."
)

Precision = Literal["fp32", "fp16", "int8"]


class Metadata(Model):
    """The settings that are stored in an exported ONNX file."""

    settings: DetectorSettings
    precision: Precision
    for_tensorrt: bool


class Detector:
    def __init__(
        self, model: Path = SHIPPED_MODEL, provider: str = "cpu", threads: int = 0
    ) -> None:
        """Loads an ONNX model. With `threads` 0, ONNX Runtime takes one for each core."""
        require("detect", "onnxruntime")
        self._session = _open(model, "cpu", {}, threads)
        text = self._session.get_modelmeta().custom_metadata_map.get(METADATA_KEY)
        if text is None:
            raise KittiCarlaError(
                f"{model} holds no grid settings; write it with `kitti-carla export`."
            )
        metadata = validated(Metadata, json.loads(text), f"settings in {model}")
        self.grid = metadata.settings.grid
        if provider != "cpu":
            self._session = _open(model, provider, _options(model, metadata, provider), threads)
        # Compile and allocate now, not on the first sweep.
        self.detect(np.zeros((1, 4), np.float32), 0.5)

    def heads(self, bev: Array) -> Array:
        return np.asarray(self._session.run([OUTPUT], {INPUT: bev[None]})[0][0])

    def detect(self, points_lidar: Array, min_score: float) -> list[Detection]:
        """`points_lidar` is (N, 4): x forward, y left, z up, and intensity from 0 to 1."""
        return decode(self.heads(bird_eye_map(points_lidar, self.grid)), self.grid, min_score)


def _options(model: Path, metadata: Metadata, provider: str) -> dict[str, bool | str]:
    if provider != "tensorrt":
        return {}
    if metadata.precision == "int8" and not metadata.for_tensorrt:
        raise KittiCarlaError(
            "TensorRT needs symmetric INT8; export the model again with --for-tensorrt."
        )
    # An engine takes minutes to build. TensorRT names it by the graph and not by the weights, so
    # each model gets a folder of its own.
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    engines = caches / "kitti_carla/tensorrt" / hashlib.sha256(model.read_bytes()).hexdigest()
    engines.mkdir(parents=True, exist_ok=True)
    return {
        "trt_engine_cache_enable": True,
        "trt_engine_cache_path": str(engines),
        "trt_fp16_enable": metadata.precision != "fp32",
        "trt_int8_enable": metadata.precision == "int8",
    }


def _open(model: Path, provider: str, options: dict[str, bool | str], threads: int) -> Any:
    import onnxruntime

    installed = [
        k for k, name in PROVIDERS.items() if name in onnxruntime.get_available_providers()
    ]
    if provider not in installed:
        raise KittiCarlaError(
            f"this ONNX Runtime has no {provider} provider, only {', '.join(installed)}. "
            "cuda and tensorrt come with the package onnxruntime-gpu, in place of onnxruntime."
        )
    onnxruntime.disable_telemetry_events()
    session_options = onnxruntime.SessionOptions()
    session_options.intra_op_num_threads = threads
    # Threads that spin between sweeps would take a core from the simulator.
    session_options.add_session_config_entry("session.force_spinning_stop", "1")
    data = model.read_bytes()
    # What TensorRT lacks would otherwise run on the CPU.
    behind = [PROVIDERS["cuda"]] if provider == "tensorrt" else []
    try:
        session = onnxruntime.InferenceSession(
            data, session_options, providers=[(PROVIDERS[provider], options), *behind]
        )
    except Exception as error:  # its error types share no other base
        raise KittiCarlaError(
            f"ONNX Runtime cannot load {model}; is it a file from `kitti-carla export`? {error}"
        ) from error
    # When a provider's libraries do not load, ONNX Runtime carries on with another.
    if session.get_providers()[0] != PROVIDERS[provider]:
        raise KittiCarlaError(
            f"the {provider} provider did not start; install the CUDA, cuDNN and TensorRT versions "
            "that ONNX Runtime's message above names, or ask for the cpu provider."
        )
    session.disable_fallback()
    return session
