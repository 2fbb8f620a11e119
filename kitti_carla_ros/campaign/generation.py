"""Runs a campaign: finds the missing drives, records them, and merges them."""

import hashlib
import logging
import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kitti_carla_ros.campaign.cluster import connected
from kitti_carla_ros.campaign.estimate import estimate
from kitti_carla_ros.campaign.merge import merge
from kitti_carla_ros.campaign.notices import bags_notices, split_notices
from kitti_carla_ros.campaign.plan import Campaign, DriveSpec, data_settings, samples_a_drive
from kitti_carla_ros.campaign.rota import Rota
from kitti_carla_ros.campaign.scheduler import record_all
from kitti_carla_ros.campaign.servers import servers_by_town
from kitti_carla_ros.campaign.staging import LOGS, STAGING, missing_drives
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.datasets.conversion import claim, require_unused
from kitti_carla_ros.datasets.manifest import read_manifest, write_manifest
from kitti_carla_ros.recorded.source import EMBEDDED_NOTICE
from kitti_carla_ros.settings.drive import Settings
from kitti_carla_ros.system.extras import require
from kitti_carla_ros.system.yaml_models import validated

log = logging.getLogger(__name__)

_MAY_CHANGE = {"format_version", "servers", "cpus_per_drive", "retries", "keep_bags", "settings"}


def describe(campaign: Campaign, drives: Sequence[DriveSpec], root: Path | None) -> list[str]:
    """Describes a campaign for a dry run. It writes nothing, and needs neither Ray nor a server."""
    missing = drives
    if root is not None:
        missing = [] if _finished(root, campaign, drives) else missing_drives(root, drives)
    cpus = len(os.sched_getaffinity(0))
    return [
        *(f"{drive}: spawn point {drive.settings.spawn_point}, {drive.split}" for drive in drives),
        _overview(drives, missing),
        *split_notices(campaign, drives),
        *bags_notices(drives, missing, root),
        *estimate(campaign, missing, root or Path.cwd(), cpus),
    ]


def generate(
    campaign: Campaign, drives: Sequence[DriveSpec], root: Path, address: str | None
) -> dict[str, Any]:
    """Makes the dataset and returns its manifest. `root` is one absolute path on all nodes."""
    missing = [] if _finished(root, campaign, drives) else missing_drives(root, drives)
    if missing:
        require("campaign", "ray")
    for notice in (*split_notices(campaign, drives), *bags_notices(drives, missing, root)):
        log.warning(notice)
    with claim(root):
        if not _finished(root, campaign, drives):
            missing = missing_drives(root, drives)
            log.info(_overview(drives, missing))
            servers = servers_by_town(campaign, missing)
            write_manifest(root, _manifest(campaign, drives, finished=False))
            for name in (STAGING, LOGS):
                (root / name).mkdir(exist_ok=True)
            if missing:
                _record(campaign, missing, servers, root, address)
            write_manifest(root, _manifest(campaign, drives, finished=True) | merge(root, drives))
        # Only now, so that an interrupted merge can be done again.
        shutil.rmtree(root / STAGING, ignore_errors=True)
        return read_manifest(root) or {}


def _record(
    campaign: Campaign,
    missing: Sequence[DriveSpec],
    servers: dict[str, list[str]],
    root: Path,
    address: str | None,
) -> None:
    if not campaign.servers:
        log.warning(EMBEDDED_NOTICE)
    with connected(address) as ray:
        for line in estimate(campaign, missing, root, ray.cluster_resources().get("CPU", 0)):
            log.info(line)
        record_all(ray, root, campaign, Rota(missing, servers, campaign.retries))


def _finished(root: Path, campaign: Campaign, drives: Sequence[DriveSpec]) -> bool:
    """Whether the campaign is finished. Raises if the folder holds anything else."""
    manifest = read_manifest(root)
    if manifest is None or "campaign" not in manifest:
        require_unused(root)
        return False
    same = manifest["source"] == _identity(drives)
    if manifest["status"] == "finished" and not (same or _made_before_by(campaign, manifest)):
        raise KittiCarlaError(
            f"{root} holds another campaign's finished dataset, and nothing is overwritten; "
            "name a new folder."
        )
    return bool(manifest["status"] == "finished")


def _made_before_by(campaign: Campaign, manifest: dict[str, Any]) -> bool:
    """Whether a dataset of format 2 or before, whose hash was another, is this campaign's."""
    if manifest["format_version"] > 2:
        return False
    stored = dict(manifest["campaign"])
    settings = validated(Settings, stored.pop("settings", {}), "settings in the manifest")
    now = campaign.model_dump(mode="json", exclude=_MAY_CHANGE)
    same = all(stored.get(key, value) == value for key, value in now.items())
    live = {"live": campaign.settings.live}
    return same and data_settings(settings.model_copy(update=live)) == data_settings(
        campaign.settings
    )


def _identity(drives: Sequence[DriveSpec]) -> str:
    return hashlib.sha256(" ".join(d.identity + d.split for d in drives).encode()).hexdigest()


def _manifest(campaign: Campaign, drives: Sequence[DriveSpec], *, finished: bool) -> dict[str, Any]:
    per_drive = {"town", "weather", "seed", "carla", "sequence", "val_share"}
    return {
        "status": "finished" if finished else "unfinished",
        "source": _identity(drives),
        "layouts": {name: {"finished": finished} for name in campaign.settings.layouts},
        "campaign": campaign.model_dump(mode="json", exclude={"settings": per_drive}),
    }


def _overview(drives: Sequence[DriveSpec], missing: Sequence[DriveSpec]) -> str:
    frames = sum(drive.settings.frames_expected() for drive in drives)
    samples = sum(samples_a_drive(drive.settings) for drive in drives)
    return (
        f"{len(drives)} drive(s), {frames:,} frames"
        + (f", {samples:,} object samples" if samples else "")
        + f"; {len(missing)} drive(s) still to record."
    )
