"""Runs a rota's attempts as Ray tasks."""

import logging
import time
from pathlib import Path
from typing import Any

from kitti_carla_ros.campaign.plan import Campaign, DriveSpec
from kitti_carla_ros.campaign.rota import Rota
from kitti_carla_ros.campaign.staging import LOGS
from kitti_carla_ros.campaign.task import record_drive
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.simulator.inspection import UnusableServer

log = logging.getLogger(__name__)

# Time for a killed drive's bridge to restore its server's settings.
_HAND_OVER_S = 10.0


def record_all(ray: Any, root: Path, campaign: Campaign, rota: Rota) -> None:
    """Records all that it can, and then raises if any drive is missing."""
    largest = max(node["Resources"].get("CPU", 0) for node in ray.nodes() if node["Alive"])
    # A task that fits on no node would wait for ever. Retries are ours, as they change the server.
    cpus = min(campaign.cpus_per_drive, largest or campaign.cpus_per_drive)
    task = ray.remote(num_cpus=cpus, max_retries=0, scheduling_strategy="SPREAD")(record_drive)
    running: dict[Any, DriveSpec] = {}
    log.info("Recording; each drive's progress is in %s.", root / LOGS)
    while True:
        running |= {task.remote(root, drive, server): drive for drive, server in rota.assign()}
        if not running:
            break
        (result,), _ = ray.wait(list(running))
        drive, error = running.pop(result), _error_of(ray, result)
        if error is None:
            rota.succeeded(drive)
        elif isinstance(error, UnusableServer):
            rota.lost_server(drive, str(error))
        else:
            rota.failed(drive, str(error))
            if campaign.servers and isinstance(error, ray.exceptions.RayError):
                time.sleep(_HAND_OVER_S)
    if problems := rota.problems():
        raise KittiCarlaError(
            f"{len(problems)} drive(s) are missing, so the dataset is unfinished. Remove the "
            "cause and run the same command again; what is recorded is kept.\n  "
            + "\n  ".join(problems[:20])
        )


def _error_of(ray: Any, result: Any) -> BaseException | None:
    try:
        ray.get(result)
    except ray.exceptions.RayTaskError as error:
        cause: BaseException = error.cause
        return cause
    except ray.exceptions.RayError as error:
        # Ray's own message runs to a page.
        lost: BaseException = ray.exceptions.RayError(f"its worker died ({type(error).__name__}).")
        return lost
    return None
