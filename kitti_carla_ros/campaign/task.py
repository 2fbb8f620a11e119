"""One attempt at one drive, on whichever machine Ray has chosen."""

import fcntl
import os
import shutil
import signal
import socket
import sys
import tempfile
from pathlib import Path

from kitti_carla_ros.campaign.plan import DriveSpec
from kitti_carla_ros.campaign.servers import EMBEDDED, maps_of
from kitti_carla_ros.campaign.staging import LOGS, STAGING, done_folder
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.system.child import start_child


def record_drive(root: Path, drive: DriveSpec, server: str) -> None:
    """Records the drive into its folder. Raises `UnusableServer` if the server fails its test."""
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
        if server != EMBEDDED:
            maps_of(server, drive.settings.simulation)  # it may have crashed or hung meanwhile
        for stale in staging.glob(f"attempt_{drive.name}_*"):
            shutil.rmtree(stale, ignore_errors=True)
        # A name of its own, since a killed attempt may write for a moment longer.
        attempt = Path(tempfile.mkdtemp(prefix=f"attempt_{drive.name}_", dir=staging))
        try:
            _record(attempt, root / LOGS / f"{drive.name}.log", drive, server, lock.fileno())
            (attempt / "out").rename(done_folder(root, drive))
        finally:
            shutil.rmtree(attempt, ignore_errors=True)


def _record(attempt: Path, log: Path, drive: DriveSpec, server: str, lock: int) -> None:
    """Records in a child process, since the CARLA client can hang or abort its own."""
    config = attempt / "settings.json"
    settings = drive.settings.model_copy(update={"carla": server})
    config.write_text(settings.model_dump_json(), encoding="utf-8")
    module = "kitti_carla_ros.pipeline.direct"
    command = [sys.executable, "-m", module, str(config), str(attempt / "out")]
    with log.open("a", encoding="utf-8") as file, (attempt / "reason").open("w+") as reason:
        print(f"--- {drive} on {socket.gethostname()}, server {server}", file=file, flush=True)
        # Our matrices are tiny, and idle BLAS threads spin on the simulator's cores.
        environment = {"OPENBLAS_NUM_THREADS": "1"} | dict(os.environ)
        # Ray's workers block signals. The drive would inherit that, and could not be stopped.
        blocked = signal.pthread_sigmask(signal.SIG_SETMASK, [])
        try:
            process = start_child(
                command,
                signal.SIGTERM,
                env=environment,
                stdout=reason,
                stderr=file,
                pass_fds=[lock],
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
        with process:
            try:
                status = process.wait()
            finally:
                process.terminate()
        if status:
            reason.seek(0)
            *_, why = f"the drive ended with status {status}.", *reason.read().splitlines()
            print(f"error: {why}", file=file)
            raise KittiCarlaError(f"{why} See {log}")
