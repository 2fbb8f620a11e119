"""Sole use of a server, and a note on disk of how to leave it, in case this process is killed."""

import json
import logging
import os
import socket
from pathlib import Path
from typing import Any

import carla
from filelock import FileLock, Timeout

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.simulator.server import Address

log = logging.getLogger(__name__)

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
