"""The flags with which the user overrules what is inferred from a foreign bag."""

from pathlib import Path
from typing import Literal

from pydantic import Field, model_validator

from kitti_carla_ros.core.selection import Part
from kitti_carla_ros.system.yaml_models import Model

NONE, ESTIMATE = "none", "estimate"
# These apply to any input.
SELECTING = ("start", "end", "every", "merge_lidars")


class ImportOptions(Model):
    """The flags of `convert` for other people's bags.

    Whatever is left out is inferred from the bag.
    """

    lidar_topic: str | None = None
    time_field: str | None = None
    time_unit: Literal["s", "ms", "us", "ns"] | None = None
    stamp_at: Literal["start", "middle", "end"] | None = None
    intensity_max: float | None = Field(default=None, gt=0)
    left_topic: str | None = None
    right_topic: str | None = None
    depth_topic: str | None = None
    rectified: bool = False
    pose_topic: str | None = None
    pose_frame: str | None = None
    world_frame: str | None = None
    rig: Path | tuple[Path, ...] | None = None
    deskewed: Literal["yes", "end", "no"] | None = None
    clocks: Literal["stamps", "log"] | None = None
    image_bits: int | None = Field(default=None, ge=8, le=16)
    unrectified: bool = False
    trust_calibration: bool = False
    start: float | None = Field(default=None, ge=0, le=1e9)
    end: float | None = Field(default=None, gt=0, le=1e9)
    every: int | None = Field(default=None, ge=1)
    poses: Literal["estimate"] | Path | None = None
    imu_topic: str | None = None
    time_offset: tuple[str, ...] = ()  # each TOPIC=SECONDS
    merge_lidars: bool = False
    velodyne_model: str | None = None
    velodyne_calibration: Path | None = None

    @model_validator(mode="after")
    def _one_state(self) -> "ImportOptions":
        if self.rectified and self.unrectified:
            raise ValueError("pass --rectified or --unrectified, not both")
        if self.poses and (self.pose_topic or self.world_frame):
            raise ValueError(
                "--poses replaces the bag's poses; drop --pose-topic and --world-frame"
            )
        if self.end is not None and self.end <= (self.start or 0):
            raise ValueError("--end must be later than --start; both count from the bag's start")
        return self

    @property
    def part(self) -> Part:
        return Part(self.start, self.end, self.every or 1)

    @property
    def rig_files(self) -> tuple[Path, ...]:
        return (self.rig,) if isinstance(self.rig, Path) else self.rig or ()

    @property
    def identity(self) -> str:
        """The options as text, for the hash that decides whether a folder can be resumed.

        Unused flags that came after `rig` are left out, so that a new flag changes no hash.
        """
        names = list(type(self).model_fields)
        later = names[names.index("rig") + 1 :]
        unused = [name for name in later if not getattr(self, name)]
        # Of these files, the content counts.
        return self.model_dump_json(
            exclude={"rig", "velodyne_calibration", "trust_calibration", *unused}
        )
