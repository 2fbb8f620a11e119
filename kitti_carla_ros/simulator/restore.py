"""Leaves a server as it was found. Also a program, for when the drive's own client hangs."""

import json
import logging
import os
import subprocess
import sys
from collections.abc import Callable
from typing import Any

import carla

log = logging.getLogger(__name__)

TIMEOUT_S = 10.0


def apply_settings(world: carla.World, values: dict[str, Any]) -> None:
    settings = world.get_settings()
    for name, value in values.items():
        setattr(settings, name, value)
    world.apply_settings(settings)


def attempt(what: str, step: Callable[[], object]) -> bool:
    """Guards one step, so that its failure cannot leave the server frozen."""
    try:
        step()
    except RuntimeError as error:
        log.warning("Could not %s: %s", what, error)
        return False
    return True


def restore(client: carla.Client, actor_ids: list[int], original: dict[str, Any]) -> bool:
    """Returns whether the settings are back."""
    client.set_timeout(TIMEOUT_S)
    # Sensors first: they were spawned last.
    doomed = [carla.command.DestroyActor(actor_id) for actor_id in reversed(actor_ids)]
    attempt("remove the actors", lambda: client.apply_batch_sync(doomed, False))
    return attempt("restore the settings", lambda: apply_settings(client.get_world(), original))


def restore_from_outside(
    host: str, port: int, actor_ids: list[int], original: dict[str, Any]
) -> bool:
    """A hung Traffic Manager holds a lock that every client of its process shares."""
    command = [sys.executable, "-m", __name__, json.dumps([host, port, actor_ids, original])]
    try:
        return subprocess.run(command, timeout=4 * TIMEOUT_S).returncode == 0
    except subprocess.TimeoutExpired:
        return False


def _main() -> None:
    host, port, actor_ids, original = json.loads(sys.argv[1])
    client = carla.Client(host, port)
    os._exit(0 if restore(client, actor_ids, original) else 1)


if __name__ == "__main__":
    _main()
