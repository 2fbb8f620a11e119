"""Loads a town on a server, and checks that no other client is using the world."""

import time
from collections.abc import Callable

import carla

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.simulator.server import Address, read_opendrive
from kitti_carla_ros.system.clock import awake_s
from kitti_carla_ros.system.yaml_models import suggestion

# The `role_name` of our actors, in a world that we loaded and in one that we attached to.
OUR_ROLE, ATTACHED_ROLE = "kitti_carla", "kitti_carla_attached"
ONE_TICKER = (
    "During a drive only kitti_carla may tick. Run generate_traffic.py with --asynch, "
    "ScenarioRunner without --sync and --agent, and your own script with world.wait_for_tick(); "
    "see docs/attach.md."
)
_REST_S, _OTHER_TICKER_S = 0.25, 1.0


def town_loader(client: carla.Client, address: Address, town: str) -> Callable[[], carla.World]:
    """A function that loads the town. A wrong name raises now, before the world is touched."""
    if not town:
        return lambda: client.reload_world(False)
    if (opendrive := read_opendrive(town)) is not None:
        return lambda: _generated_world(client, town, opendrive)
    names = sorted(path.rsplit("/", 1)[-1] for path in client.get_available_maps())
    matches = [name for name in names if name.lower() == town.rsplit("/", 1)[-1].lower()]
    if not matches:
        raise KittiCarlaError(
            f"the server at {address} has no map {town!r}. {suggestion(town, names)} "
            "Town06 and Town07 come with CARLA's additional maps."
        )
    return lambda: client.load_world(matches[0], False)


def _generated_world(client: carla.Client, town: str, opendrive: str) -> carla.World:
    parameters = carla.OpendriveGenerationParameters(2.0, 500.0, 0.0, 0.6, True, True, False)
    try:
        return client.generate_opendrive_world(opendrive, parameters, False)
    except RuntimeError as error:
        raise KittiCarlaError(f"the server could not build the town {town}: {error}") from None


def actors_of(world: carla.World, address: Address) -> list[carla.Actor]:
    """The world's actors, for which a new client needs one tick. Raises if another one ticks."""
    if world.get_settings().synchronous_mode:
        time.sleep(_REST_S)
        frame = world.get_snapshot().frame
        time.sleep(_OTHER_TICKER_S)
        if world.get_snapshot().frame != frame:
            raise KittiCarlaError(
                f"another client is ticking the server at {address}. {ONE_TICKER}"
            )
        world.tick()
    else:
        world.wait_for_tick()
    return list(world.get_actors())


def require_unused(world: carla.World, address: Address) -> None:
    """Refuses to load over another client's actors. A killed run's own do not count."""
    actors = actors_of(world, address)
    ours = [actor for actor in actors if actor.attributes.get("role_name") == OUR_ROLE]
    known = {*(actor.id for actor in ours), *(a.parent.id for a in ours if a.parent)}
    moving = (actor for actor in actors if actor.type_id.startswith(("vehicle.", "walker.")))
    if count := sum(actor.id not in known for actor in moving):
        raise KittiCarlaError(
            f"the world at {address} holds {count} actors of another client, which loading would "
            "remove. Stop that client, record among them with --attach, or allow that with --wipe."
        )


def wait_for_rest(world: carla.World, address: Address, timeout_s: float) -> None:
    """Waits while the server works off the tick requests that it saved up when asynchronous."""
    deadline, frame = awake_s() + timeout_s, -1
    while frame != (frame := world.get_snapshot().frame):
        if awake_s() > deadline:
            raise KittiCarlaError(f"the server at {address} keeps ticking. {ONE_TICKER}")
        time.sleep(_REST_S)
