"""One attempt at one drive, on whichever machine Ray has chosen."""

import fcntl
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kitti_carla_ros.campaign.plan import DriveSpec
from kitti_carla_ros.campaign.staging import LOGS, STAGING, done_folder
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.simulator.server import parse_address
from kitti_carla_ros.system.child import start_child

# Higher domains use ports that Linux gives out at random; people tend to choose low ones.
_DOMAINS = range(101, 0, -1)
_OTHER_MACHINES = ("ROS_STATIC_PEERS", "ROS_DISCOVERY_SERVER", "ROS_LOCALHOST_ONLY")


class ServerDown(KittiCarlaError):
    """The server does not answer, which does not count as a failed attempt at the drive."""


def record_drive(root: Path, drive: DriveSpec, server: str) -> None:
    staging = root / STAGING
    if not staging.is_dir():
        raise KittiCarlaError(
            f"{socket.gethostname()} does not see {root}; every node needs it at that very path."
        )
    with (staging / f"{drive.name}.lock").open("w") as lock:
        # Waits for the recording of a killed run, which has inherited the lock, to end.
        fcntl.flock(lock, fcntl.LOCK_EX)
        if done_folder(root, drive).exists():
            return
        if server != "embedded":
            _wait_for(server, drive.settings.simulation.timeout_s)
        for stale in staging.glob(f"attempt_{drive.name}_*"):
            shutil.rmtree(stale, ignore_errors=True)
        # A name of its own, since a killed attempt's nodes may write for a moment longer.
        attempt = Path(tempfile.mkdtemp(prefix=f"attempt_{drive.name}_", dir=staging))
        try:
            _record(attempt, root / LOGS / f"{drive.name}.log", drive, server, lock.fileno())
            (attempt / "out").rename(done_folder(root, drive))
        finally:
            shutil.rmtree(attempt, ignore_errors=True)


def _record(attempt: Path, log: Path, drive: DriveSpec, server: str, lock: int) -> None:
    config = attempt / "settings.yaml"
    settings = drive.settings.model_copy(update={"carla": server})
    config.write_text(settings.model_dump_json(), encoding="utf-8")
    command = [sys.executable, "-m", "kitti_carla_ros", "record"]
    command += ["--config", str(config), "--out", str(attempt / "out")]
    with (
        log.open("a+", encoding="utf-8", errors="replace") as file,
        free_domain() as (domain, claim),
    ):
        print(f"--- {drive} on {socket.gethostname()}, server {server}", file=file, flush=True)
        start = file.tell()
        # Ray's workers block SIGINT. The nodes would inherit that, and be deaf to their launcher.
        blocked = signal.pthread_sigmask(signal.SIG_SETMASK, [])
        try:
            process = start_child(
                command,
                signal.SIGTERM,
                env=_environment(domain) | {"ROS_LOG_DIR": str(attempt)},
                stdout=file,
                stderr=subprocess.STDOUT,
                pass_fds=(lock, claim.fileno()),
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
        with process:
            try:
                status = process.wait()
            finally:
                process.terminate()
        if status:
            file.seek(start)
            errors = [line.partition("error: ")[2].strip() for line in file if "error: " in line]
            raise KittiCarlaError(
                f"{errors[0] if errors else f'record ended with status {status}.'} See {log}"
            )


@contextmanager
def free_domain() -> Iterator[tuple[int, socket.socket]]:
    """A ROS domain that no other drive on this machine has, and the socket that reserves it."""
    for domain in _DOMAINS:
        if str(domain) == os.environ.get("ROS_DOMAIN_ID"):
            continue
        with socket.socket(socket.AF_UNIX) as claim:
            try:
                claim.bind(f"\0kitti_carla/campaign/{domain}")
                # The name that a running bridge holds.
                with socket.socket(socket.AF_UNIX) as probe:
                    probe.bind(f"\0kitti_carla/domain/{domain}")
            except OSError:
                continue
            yield domain, claim
            return
    raise KittiCarlaError("this machine has no free ROS domain; raise cpus_per_drive.")


def _environment(domain: int) -> dict[str, str]:
    """Drives on different machines may share a domain, so each must stay on its own."""
    environment = {key: value for key, value in os.environ.items() if key not in _OTHER_MACHINES}
    environment.update(ROS_DOMAIN_ID=str(domain), ROS_AUTOMATIC_DISCOVERY_RANGE="LOCALHOST")
    if environment.get("ROS_DISTRO") == "humble":
        environment["ROS_LOCALHOST_ONLY"] = "1"
    # Zenoh ignores both variables, and would join the drives of all machines through its routers.
    if "zenoh" in environment.get("RMW_IMPLEMENTATION", ""):
        environment["RMW_IMPLEMENTATION"] = "rmw_fastrtps_cpp"
    return environment


def _wait_for(server: str, timeout_s: float) -> None:
    """A server that has crashed is often restarted by its supervisor."""
    deadline = time.monotonic() + timeout_s
    while not parse_address(server).answers():
        if time.monotonic() > deadline:
            raise ServerDown(f"no CARLA server has answered at {server} for {timeout_s:g} s.")
        time.sleep(1)
