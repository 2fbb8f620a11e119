"""What a campaign will cost in time and disk."""

import math
import shutil
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from kitti_carla_ros.campaign.plan import Campaign, DriveSpec, samples_a_drive
from kitti_carla_ros.pipeline.disk import bytes_a_frame
from kitti_carla_ros.settings.drive import Settings

_START_S = 20.0  # of one drive: its process, its world and the warm-up
# The embedded server and the recording, on two cores.
_TICK_S, _RAY_S, _PIXEL_S = 0.6e-3, 0.3e-6, 50e-9
# A guess: it depends on the GPU, the town and the traffic.
_CARLA_TICKS_PER_S = 100


def drive_seconds(settings: Settings, *, on_carla: bool) -> float:
    rig, frames = settings.rig, settings.frames_expected()
    if on_carla:
        return _START_S + frames * settings.timing.ticks_per_sweep / _CARLA_TICKS_PER_S
    rays = sum(lidar.cast_rays for lidar in rig.lidars.values())
    frame_s = settings.timing.ticks_per_sweep * _TICK_S + rays * _RAY_S
    for camera in rig.cameras.values():
        images_a_frame = (camera.rate_hz or rig.frames_hz) / rig.frames_hz
        frame_s += images_a_frame * camera.width * camera.height * _PIXEL_S
    return _START_S + frames * frame_s


def drive_bytes(settings: Settings) -> tuple[int, int]:
    """Upper estimates for one drive's bag, and for its layouts."""
    bag = bytes_a_frame(settings.model_copy(update={"layouts": ()}))
    frames = settings.frames_expected()
    kept = samples_a_drive(settings) if settings.layouts == ("object",) else frames
    return bag * frames, (bytes_a_frame(settings) - bag) * kept


def estimate(
    campaign: Campaign, missing: Sequence[DriveSpec], folder: Path, cpus: float
) -> list[str]:
    """Lines that state the time and disk of the drives that are still to be recorded."""
    # The drives of one condition cost the same.
    count, counts = len(missing), Counter(drive.condition for drive in missing)
    kinds = {drive.condition: drive.settings for drive in missing}
    seconds, kept, dropped_bags = 0.0, 0, []
    for condition, settings in kinds.items():
        bag, layouts = drive_bytes(settings)
        seconds += counts[condition] * drive_seconds(settings, on_carla=bool(campaign.servers))
        kept += counts[condition] * (layouts + (0 if settings.drops_bag else bag))
        dropped_bags += [bag] * (counts[condition] if settings.drops_bag else 0)
    at_once = max(
        1, min(int(cpus // campaign.cpus_per_drive), len(campaign.servers) or count, count)
    )
    hours = math.ceil(count / at_once) * seconds / max(count, 1) / 3600
    basis = (
        f"if a server makes {_CARLA_TICKS_PER_S} ticks/s; `kitti-carla record` shows its true rate"
        if campaign.servers
        else "at the embedded server's speed on two cores a drive"
    )
    peak = kept + sum(sorted(dropped_bags)[-at_once:])
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    free = shutil.disk_usage(existing).free
    duration = f"{hours:.1f} h" if hours >= 1 else f"{math.ceil(hours * 60)} min"
    return [
        f"Time: about {duration} with {at_once} at once, {basis}.",
        f"Disk: up to {kept / 1e9:.1f} GB, and {peak / 1e9:.1f} GB while recording; "
        f"{free / 1e9:.1f} GB are free" + (", WHICH MAY NOT BE ENOUGH." if peak > free else "."),
    ]
