"""Tests that a server runs and has a usable version, and lists its maps. It changes nothing.

The client runs in a process of its own, as this module, since it can hang or abort.
"""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from typing import Any

import carla

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.simulator.versions import check_versions

_CALL_S = 10.0
_PROCESS_S = 60.0


class UnusableServer(KittiCarlaError):
    """The server is down, hangs, or has a version that cannot be used."""


def maps_on(host: str, port: int, timeout_s: float, trusted: bool) -> frozenset[str]:
    """The maps' names in small letters. A server gets `timeout_s` to start, or to come back."""
    command = [sys.executable, "-m", __name__, json.dumps([host, port, timeout_s, trusted])]
    answer = {"fault": "its answers crash or hang the client. Check its version."}
    with suppress(subprocess.SubprocessError):
        limit_s = timeout_s + _PROCESS_S
        said = subprocess.run(command, capture_output=True, check=True, timeout=limit_s).stdout
        answer = json.loads(said.splitlines()[-1])  # the client prints warnings
    if "fault" in answer:
        raise UnusableServer(answer["fault"])
    return frozenset(path.rsplit("/", 1)[-1].lower() for path in answer["maps"])


def _ask(host: str, port: int, timeout_s: float, trusted: bool) -> dict[str, Any]:
    deadline = time.monotonic() + timeout_s
    fault = f"it has not answered for {timeout_s:g} s. Start it, or check its address."
    while True:
        try:
            client = carla.Client(host, port)
            client.set_timeout(min(timeout_s, _CALL_S))
            check_versions(client.get_client_version(), client.get_server_version(), trusted)
            # Other threads give the version and the maps, even while the simulation hangs.
            fault = f"its simulation has not answered for {timeout_s:g} s. Restart it."
            client.get_world()
            return {"maps": client.get_available_maps()}
        except KittiCarlaError as error:
            return {"fault": str(error)}
        except RuntimeError:
            if time.monotonic() > deadline:
                return {"fault": fault}
            time.sleep(1)


if __name__ == "__main__":
    print(json.dumps(_ask(*json.loads(sys.argv[1]))), flush=True)
    os._exit(0)
