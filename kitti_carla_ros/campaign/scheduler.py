"""Hands drives to Ray, leases servers to them, and retries what fails."""

import logging
import time
from collections import Counter, deque
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kitti_carla_ros.campaign.plan import Campaign, DriveSpec
from kitti_carla_ros.campaign.staging import LOGS
from kitti_carla_ros.campaign.task import ServerDown, record_drive
from kitti_carla_ros.core.errors import KittiCarlaError

log = logging.getLogger(__name__)

# Time for a killed drive's bridge to restore its server's settings.
_HAND_OVER_S = 10.0


def record_all(ray: Any, root: Path, campaign: Campaign, drives: Sequence[DriveSpec]) -> None:
    """Records all that it can, and then raises if any drive is missing."""
    largest = max(node["Resources"].get("CPU", 0) for node in ray.nodes() if node["Alive"])
    # A task that fits on no node would wait for ever. Retries are ours, as they change the server.
    cpus = min(campaign.cpus_per_drive, largest or campaign.cpus_per_drive)
    task = ray.remote(num_cpus=cpus, max_retries=0, scheduling_strategy="SPREAD")(record_drive)
    waiting, free = deque(drives), deque(campaign.servers or ["embedded"] * len(drives))
    running: dict[Any, tuple[DriveSpec, str]] = {}
    failures: Counter[str] = Counter()
    problems, done = [], 0
    log.info("Recording; each drive's progress is in %s.", root / LOGS)
    while running or (waiting and free):
        while waiting and free:
            drive, server = waiting.popleft(), free.popleft()
            running[task.remote(root, drive, server)] = drive, server
        (result,), _ = ray.wait(list(running))
        drive, server = running.pop(result)
        error = _error_of(ray, result)
        if isinstance(error, ServerDown):
            log.warning("Going on without a server: %s", error)
            waiting.appendleft(drive)
            continue
        free.append(server)
        if error is None:
            done += 1
            log.info("Recorded %s: %d of %d.", drive, done, len(drives))
            continue
        failures[drive.name] += 1
        if failures[drive.name] <= campaign.retries:
            log.warning("Will retry %s: %s", drive, error)
            waiting.append(drive)
        else:
            log.warning("Giving up %s: %s", drive, error)
            problems.append(f"{drive}: {error}")
        if campaign.servers and isinstance(error, ray.exceptions.RayError):
            time.sleep(_HAND_OVER_S)
    if waiting:
        problems.append(f"no server is left of {', '.join(campaign.servers)}; start them.")
    if problems:
        raise KittiCarlaError(
            f"{len(drives) - done} drive(s) are missing, so the dataset is unfinished. Remove the "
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
