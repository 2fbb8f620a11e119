"""Joins another client's world for a drive, and leaves it as it was."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import carla

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.settings.drive import Settings
from kitti_carla_ros.simulator.attached.actors import TheirActors
from kitti_carla_ros.simulator.attached.clock import SharedClock
from kitti_carla_ros.simulator.attached.manager import TheirManager
from kitti_carla_ros.simulator.attached.walkers import TheirWalkers
from kitti_carla_ros.simulator.server import Address

_OUR_BRAKE = 63 / 64  # which nobody else would send
_OTHER_DRIVER_S = 0.1  # a script with a window sends its controls about 60 times a second


class Guest:
    """Stands between the drive and the other client's script, whose world is synchronous by now."""

    def __init__(
        self,
        client: carla.Client,
        address: Address,
        settings: Settings,
        warn_once: Callable[[str, str], None],
    ) -> None:
        self._client, self._world, self._warn_once = client, client.get_world(), warn_once
        timing, timeout_s = settings.timing, settings.simulation.timeout_s
        self.manager = TheirManager(address, settings.traffic_manager_port, timeout_s)
        self.clock = SharedClock(client, self._world, self.manager, timing.tick_ns)
        self.actors = TheirActors(self._world.get_map(), timing)
        self._walkers = TheirWalkers(self._world, timing, warn_once)
        self._borrowed: dict[int, carla.VehicleLightState] = {}  # with its lamps as found

    def see(self, snapshot: carla.WorldSnapshot) -> None:
        """Call it once a frame, in order."""
        self.clock.require_our_step(snapshot)
        self.actors.see(snapshot)
        self._walkers.see(snapshot)

    def request(self, frame: int, commands: Sequence[object]) -> None:
        if frame > self.clock.frame:
            self._walkers.wait_for_script()
        self.clock.request(frame, commands)

    def borrow(self, vehicle: carla.Vehicle) -> None:
        """Takes a vehicle from its autopilot and brakes it. Raises if anything else drives it."""
        self._borrowed = {vehicle.id: vehicle.get_light_state()}
        # A Traffic Manager does not tell which vehicles are its own, so this is tried.
        if self._stays_braked(vehicle):
            return
        with self.clock.lock:
            self.manager.take(vehicle.id)
        if not self._stays_braked(vehicle):
            self._borrowed = {}
            self.manager.forget_vehicle()
            raise KittiCarlaError(
                "another client drives the ego, and it is not a Traffic Manager on port "
                f"{self.manager.port}. Stop that driver, give its Traffic Manager's port as "
                "traffic_manager_port, or leave out route and control."
            )

    def warn_of_unknown_drivers(self, ego_id: int) -> None:
        """Warns if no Traffic Manager was found while vehicles, but for `ego_id`, are driven."""
        vehicles = self._world.get_actors().filter("vehicle.*")
        driven = sum(v.get_control().throttle > 0 for v in vehicles if v.id != ego_id)
        if driven and not self.manager.host:
            self._warn_once(
                "manager",
                f"Something drives {driven} of the other vehicles, but no Traffic Manager answers "
                f"on port {self.manager.port}. One that the recording does not step drives badly "
                "or not at all: give its port as traffic_manager_port.",
            )

    def leave(self, original: dict[str, Any]) -> None:
        """Stops ticking, and brakes the vehicle that was borrowed.

        If another client has set a clock of its own, that replaces the one in `original`.
        """
        self.clock.close()
        brake = carla.VehicleControl(brake=1.0)
        stops = [carla.command.ApplyVehicleControl(i, brake) for i in self._borrowed]
        stops += [carla.command.SetVehicleLightState(*found) for found in self._borrowed.items()]
        if any(result.has_error() for result in self._client.apply_batch_sync(stops)):
            self.manager.forget_vehicle()  # it has gone
        now = self._world.get_settings()
        if not self.clock.has_our_step(now.fixed_delta_seconds or 0.0):
            original |= {k: getattr(now, k) for k in ("synchronous_mode", "fixed_delta_seconds")}

    def close(self, *, synchronous: bool) -> None:
        """Hands the Traffic Manager back in the world's mode.

        It does not tell its own, but it works only in that one.
        """
        self.clock.close()
        self.manager.hand_back(synchronous=synchronous)
        self.manager.close()

    def _stays_braked(self, vehicle: carla.Vehicle) -> bool:
        brake = carla.VehicleControl(steer=vehicle.get_control().steer, brake=_OUR_BRAKE)
        time.sleep(_OTHER_DRIVER_S)  # for commands that are on their way
        self._client.apply_batch_sync([carla.command.ApplyVehicleControl(vehicle.id, brake)])
        self.clock.tick()  # which an asynchronous Traffic Manager answers
        with self.clock.lock:
            self.manager.step()
        time.sleep(_OTHER_DRIVER_S)
        self.clock.tick()
        return bool(vehicle.get_control().brake == _OUR_BRAKE)
