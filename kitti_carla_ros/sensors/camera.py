"""A camera: its lens, and its colour, depth, semantic and instance images."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
from pydantic import Field, field_validator, model_validator

from kitti_carla_ros.bags import cdr
from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.core.sample import IMAGE_KINDS, MAX_IMAGE_SIDE_PX, stream_name
from kitti_carla_ros.core.topics import image_topic, info_topic, optical_frame
from kitti_carla_ros.sensors.base import Encoder, Message, Observation, Topic, Triggered
from kitti_carla_ros.system.yaml_models import Model

if TYPE_CHECKING:
    from kitti_carla_ros.core.rig import Rig

FOV_DEG = 72.0
_COEFFICIENTS = {"plumb_bob": (0, 4, 5), "equidistant": (0, 4)}
_MODEL_ALIASES = {"radtan": "plumb_bob", "equi": "equidistant", "fisheye": "equidistant"}


class ImageSettings(Model):
    width: int = Field(default=1392, ge=16, le=MAX_IMAGE_SIDE_PX)
    height: int = Field(default=1024, ge=16, le=MAX_IMAGE_SIDE_PX)
    depth: bool = False
    semantic: bool = False
    instance: bool = False
    enabled: bool = True
    readout_s: float = Field(default=0.0, ge=0, le=0.1)  # from its first row to its last
    noise_levels: float = Field(default=0.0, ge=0, le=100)  # of the 255


class CameraSettings(Triggered, ImageSettings):
    ERRORS = ("noise_levels",)

    type: Literal["camera"] = "camera"
    fov_deg: float | None = Field(default=None, ge=10, le=220)
    fx: float | None = Field(default=None, ge=5, le=1e6)
    fy: float | None = Field(default=None, ge=5, le=1e6)
    cx: float | None = None
    cy: float | None = None
    distortion_model: Literal["plumb_bob", "equidistant"] = "plumb_bob"
    distortion: tuple[Annotated[float, Field(ge=-1000, le=1000)], ...] = ()

    @property
    def kinds(self) -> tuple[str, ...]:
        """The images that it takes besides the colour one."""
        return tuple(kind for kind in IMAGE_KINDS if getattr(self, kind))

    @property
    def K(self) -> Array:
        half_rad = math.radians(self.fov_deg or FOV_DEG) / 2
        reach = half_rad if self.distortion_model == "equidistant" else math.tan(half_rad)
        fx = self.fx or self.width / (2 * reach)
        # Pixel centres are integers, so the image's middle lies half a pixel short of W / 2.
        cx = (self.width - 1) / 2 if self.cx is None else self.cx
        cy = (self.height - 1) / 2 if self.cy is None else self.cy
        return np.array([[fx, 0, cx], [0, self.fy or fx, cy], [0, 0, 1]])

    @property
    def D(self) -> Array:
        """The coefficients, as many as CameraInfo has for the model."""
        return np.array([*self.distortion, *[0.0] * 5][: _COEFFICIENTS[self.distortion_model][-1]])

    def topics(self, name: str) -> dict[str, Topic]:
        images = (image_topic(stream_name(name, kind)) for kind in ("", *self.kinds))
        return {
            **dict.fromkeys(images, Topic("sensor_msgs/msg/Image", self.rate_hz)),
            info_topic(name): Topic("sensor_msgs/msg/CameraInfo", self.rate_hz),
        }

    def errors(self, seed: Sequence[int]) -> Callable[[int, Array], Array]:
        """A function that adds pixel noise to the colour image of a stamp."""

        def add(stamp_ns: int, image: Array) -> Array:
            if not self.noise_levels:
                return image
            noisy = np.random.default_rng([*seed, stamp_ns]).standard_normal(image.shape, "f4")
            noisy *= self.noise_levels
            noisy += image
            return np.asarray(noisy.round().clip(0, 255), np.uint8)

        return add

    def encoder(self, name: str, rig: "Rig", seed: int) -> Encoder:
        from kitti_carla_ros.bags.messages import encode_camera_info

        frame, (_, R, P) = optical_frame(self.frame), rig.camera_matrices(name)
        info = encode_camera_info(0, frame, rig.cameras[name], R, P)
        streams = [stream_name(name, kind) for kind in ("", *self.kinds)]
        with_noise = self.errors([seed, 6, list(rig.cameras).index(name)])

        def encode(seen: Observation) -> Iterator[Message]:
            for stream in filter(seen.taken.__contains__, streams):
                for stamp_ns, image in seen.taken[stream].items():
                    if stream == name:
                        yield info_topic(name), cdr.with_stamp(info, stamp_ns)
                        image = with_noise(stamp_ns, image)
                    yield image_topic(stream), cdr.encode_image(stamp_ns, frame, image)

        return encode

    @field_validator("distortion_model", mode="before")
    @classmethod
    def _known_model(cls, typed: Any) -> Any:
        name = str(typed).strip().lower()
        return _MODEL_ALIASES.get(name, name)

    @model_validator(mode="after")
    def _possible(self) -> "CameraSettings":
        if self.fov_deg and self.fx:
            raise ValueError("give fov_deg or fx, not both")
        if self.fy and not self.fx:
            raise ValueError("fy needs fx")
        if self.distortion_model == "plumb_bob" and (self.fov_deg or 0) > 150:
            raise ValueError("fov_deg is over 150; a wider lens is distortion_model: equidistant")
        if len(self.distortion) not in (counts := _COEFFICIENTS[self.distortion_model]):
            raise ValueError(
                f"{self.distortion_model} has {counts[-1]} coefficients, and distortion has "
                f"{len(self.distortion)}"
            )
        if not (0 <= self.K[0, 2] < self.width and 0 <= self.K[1, 2] < self.height):
            raise ValueError("cx and cy lie outside the image; give the calibration's own size")
        return self
