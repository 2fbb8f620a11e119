"""Takes sole use of a server, and restores it afterwards, also after a kill or a hang.

Run as a program, this module restores a server for a process whose own client hangs.
"""

import json
import logging
import os
import socket
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import carla
from filelock import FileLock, Timeout

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.simulator.server import Address

log = logging.getLogger(__name__)

TIMEOUT_S = 10.0
# The world settings that a drive changes.
CHANGED = (
    "synchronous_mode",
    "fixed_delta_seconds",
    "no_rendering_mode",
    "substepping",
    "max_substep_delta_time",
    "max_substeps",
)


class ServerLease:
    """Locks a server, and notes its settings on disk for the next run if this one is killed."""

    def __init__(self, address: Address, found: carla.WorldSettings) -> None:
        self.original: dict[str, Any] = {name: getattr(found, name) for name in CHANGED}
        self._lock: FileLock | None = None
        self.inherited = False  # whether `original` is from a killed run's note
        if address.private:
            return
        state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
        name = f"{socket.gethostbyname(address.host)}_{address.port}"
        self._note = state / "kitti_carla" / f"{name}.json"
        self._note.parent.mkdir(parents=True, exist_ok=True)
        self._lock = FileLock(f"{self._note}.lock", timeout=0, thread_local=False)
        try:
            self._lock.acquire()
        except Timeout:
            raise KittiCarlaError(
                f"another kitti_carla run is driving the server at {address}; wait for it to "
                "end, or name another server."
            ) from None
        # A server that is no longer synchronous was restarted or rescued in the meantime.
        if self._note.exists() and found.synchronous_mode:
            log.warning("Clearing up after a run that was killed on this server.")
            self.original, self.inherited = json.loads(self._note.read_bytes()), True
        else:
            partial = self._note.with_suffix(".partial")
            partial.write_text(json.dumps(self.original))
            partial.replace(self._note)

    def release(self, *, restored: bool) -> None:
        if self._lock is not None:
            if restored:
                self._note.unlink(missing_ok=True)
            self._lock.release()


def apply_settings(world: carla.World, values: dict[str, Any]) -> None:
    settings = world.get_settings()
    for name, value in values.items():
        setattr(settings, name, value)
    world.apply_settings(settings)


def attempt(what: str, step: Callable[[], object]) -> bool:
    """Runs one step of clearing up, and only logs its failure, so that the next still runs."""
    try:
        step()
    except RuntimeError as error:
        log.warning("Could not %s: %s", what, error)
        return False
    return True


def restore(client: carla.Client, actor_ids: list[int], original: dict[str, Any]) -> bool:
    """Removes the actors, and puts the settings back. Returns whether the settings are back."""
    client.set_timeout(TIMEOUT_S)
    # Sensors first: they were spawned last.
    doomed = [carla.command.DestroyActor(actor_id) for actor_id in reversed(actor_ids)]
    attempt("remove the actors", lambda: client.apply_batch_sync(doomed, False))
    return attempt("restore the settings", lambda: apply_settings(client.get_world(), original))


def restore_from_outside(
    host: str, port: int, actor_ids: list[int], original: dict[str, Any]
) -> bool:
    """`restore` in a new process, since a hung Traffic Manager blocks every client of this one."""
    command = [sys.executable, "-m", __name__, json.dumps([host, port, actor_ids, original])]
    try:
        return subprocess.run(command, timeout=4 * TIMEOUT_S).returncode == 0
    except subprocess.TimeoutExpired:
        return False


if __name__ == "__main__":
    host, port, actor_ids, original = json.loads(sys.argv[1])
    os._exit(0 if restore(carla.Client(host, port), actor_ids, original) else 1)
