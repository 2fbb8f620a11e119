"""What a campaign will cost in time and disk."""

import math
import shutil
from collections.abc import Sequence
from pathlib import Path

from kitti_carla_ros.campaign.plan import Campaign, DriveSpec, samples_a_drive
from kitti_carla_ros.recording.disk import bytes_a_frame
from kitti_carla_ros.settings.drive import Settings

_START_S = 20.0  # of one drive: its nodes, its world and the warm-up
# The embedded server and the nodes, on two cores.
_TICK_S, _RAY_S, _PIXEL_S = 0.6e-3, 0.3e-6, 50e-9
# A guess: it depends on the GPU, the town and the traffic.
_CARLA_TICKS_PER_S = 100


def drive_seconds(campaign: Campaign) -> float:
    settings, rig = campaign.settings, campaign.settings.rig
    if campaign.servers:
        return _START_S + settings.frames * settings.timing.ticks_per_sweep / _CARLA_TICKS_PER_S
    frame_s = settings.timing.ticks_per_sweep * _TICK_S + sum(rig.rays.values()) * _RAY_S
    frame_s += sum(camera.width * camera.height for camera in rig.cameras.values()) * _PIXEL_S
    return _START_S + settings.frames * frame_s


def drive_bytes(settings: Settings) -> tuple[int, int]:
    """Upper estimates for one drive's bag, and for its layouts."""
    bag = bytes_a_frame(settings.model_copy(update={"layouts": ()}))
    kept = samples_a_drive(settings) if settings.layouts == ("object",) else settings.frames
    return bag * settings.frames, (bytes_a_frame(settings) - bag) * kept


def estimate(
    campaign: Campaign, missing: Sequence[DriveSpec], folder: Path, cpus: float
) -> list[str]:
    """Lines that state the time and disk of the drives that are still to be recorded."""
    count, (bag, layouts) = len(missing), drive_bytes(campaign.settings)
    at_once = max(
        1, min(int(cpus // campaign.cpus_per_drive), len(campaign.servers) or count, count)
    )
    hours = math.ceil(count / at_once) * drive_seconds(campaign) / 3600
    basis = (
        f"if a server makes {_CARLA_TICKS_PER_S} ticks/s; `kitti-carla record` shows its true rate"
        if campaign.servers
        else "at the embedded server's speed on two cores a drive"
    )
    dropped = sum(drive.settings.drops_bag for drive in missing)
    kept = count * layouts + (count - dropped) * bag
    peak = kept + min(at_once, dropped) * bag
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    free = shutil.disk_usage(existing).free
    duration = f"{hours:.1f} h" if hours >= 1 else f"{math.ceil(hours * 60)} min"
    return [
        f"Time: about {duration} with {at_once} at once, {basis}.",
        f"Disk: up to {kept / 1e9:.1f} GB, and {peak / 1e9:.1f} GB while recording; "
        f"{free / 1e9:.1f} GB are free" + (", WHICH MAY NOT BE ENOUGH." if peak > free else "."),
    ]
