"""Finds the Traffic Manager of another client, steps it, and hands it back.

It speaks to the manager's own port. The Python client's handle cannot step a manager in another
process, and starts a new one, with an open port, if it finds none.
"""

import logging
import time
from contextlib import closing, suppress
from typing import Any

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.simulator.rpc import Rpc
from kitti_carla_ros.simulator.server import Address
from kitti_carla_ros.system.clock import awake_s

log = logging.getLogger(__name__)

STEP_NS = 50_000_000  # what its controller and its hybrid mode assume, whatever the world's step
# Leaving synchronous mode starts a step. In one packet, the mode is back before that is over.
WAKE = ("set_synchronous_mode", False), ("set_synchronous_mode", True)
_ANSWER_S = 2.0
_SHARE_FOR_LOOKING = 0.05  # of the wall time, however slowly a dead address fails
_THREAD_S = 0.001


class TheirManager:
    def __init__(self, server: Address, port: int, timeout_s: float) -> None:
        self.port, self._timeout_s = port, timeout_s
        self.host = ""  # empty until one is found
        self.disturbed = False  # whether its own script may have stepped it since we did
        self._server = Rpc(server.host, server.port, timeout_s)
        self._manager: Rpc | None = None
        self._look_at_s = 0.0
        self._taken: list[Any] = []  # vehicles, as the protocol describes them

    def step(self) -> None:
        """Makes it take one step. While there is none, looks for it.

        `synchronous_tick` waits for a flag that the end of a step raises, and the manager serves
        one call at a time. So a lost signal, or a tick of its own script at the same moment, would
        hang it for good. After WAKE that flag is one step ahead, and the call cannot hang.
        """
        if self._manager is None:
            self._look()
        elif self.disturbed:
            self.disturbed = False
            self._call(*WAKE)
        else:
            self._call(("synchronous_tick",))
        if self._manager is not None:
            self._wait_for_step()

    def take(self, vehicle_id: int) -> None:
        """Takes a vehicle off the autopilot, until `hand_back`."""
        self._taken = self._ask_server("get_actors_by_id", [vehicle_id])
        self._call(("unregister_vehicle", self._taken))

    def forget_vehicle(self) -> None:
        self._taken = []

    def hand_back(self, *, synchronous: bool) -> None:
        """Returns the vehicle and sets the mode. Safe from any thread."""
        if not self.host:
            return
        try:
            with closing(Rpc(self.host, self.port, _ANSWER_S)) as manager:
                mode = "set_synchronous_mode", synchronous
                manager.call(("register_vehicle", self._taken), mode)
        except ConnectionRefusedError:  # its script has ended
            pass
        except OSError as error:
            log.warning("Could not hand the Traffic Manager back (%s); restart its script.", error)

    def close(self) -> None:
        for connection in filter(None, (self._server, self._manager)):
            connection.close()

    def _look(self) -> None:
        if (began_s := awake_s()) < self._look_at_s:
            return
        host = self._ask_server("get_traffic_manager_running", self.port)[0]
        # On a machine with no network, a manager registers with neither address nor port.
        if not host and self._ask_server("is_traffic_manager_running", 0):
            host = "127.0.0.1"
        # The server also lists those that have ended.
        with suppress(OSError):
            if host:
                self._adopt(host)
        self._look_at_s = began_s + (awake_s() - began_s) / _SHARE_FOR_LOOKING

    def _adopt(self, host: str) -> None:
        manager = Rpc(host, self.port, _ANSWER_S)
        try:
            manager.call(("set_synchronous_mode", True), *WAKE)
        except OSError:
            manager.close()
            raise
        manager.socket.settimeout(self._timeout_s)
        self.host, self._manager, self.disturbed = host, manager, True
        log.info("Stepping the Traffic Manager at %s:%d.", host, self.port)

    def _wait_for_step(self) -> None:
        """Waits for the step's commands. If they slip past, they only act a tick later."""
        # A step first asks the server for this too, and then holds the lock of its vehicle list.
        self._ask_server("get_episode_settings")
        time.sleep(_THREAD_S)
        self._call(("unregister_vehicle", []))
        time.sleep(_THREAD_S)

    def _call(self, *calls: tuple[Any, ...]) -> None:
        if self._manager is None:
            return
        try:
            self._manager.call(*calls)
        except TimeoutError:
            raise KittiCarlaError(
                f"the Traffic Manager at {self.host}:{self.port} has stopped answering. Restart "
                "the script that it belongs to, and record again."
            ) from None
        except OSError:
            log.info("The Traffic Manager at %s:%d has ended.", self.host, self.port)
            self._manager.close()
            self.host, self._manager, self._taken = "", None, []

    def _ask_server(self, name: str, *arguments: Any) -> Any:
        try:
            return self._server.call((name, [False], *arguments))[0][1]
        except OSError as error:
            raise RuntimeError(f"{name}: {error}") from None  # as CARLA's client would
