"""The ego vehicle: spawning ours, or finding the one to record in another client's world."""

import carla

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.simulator.session import Session
from kitti_carla_ros.system.yaml_models import suggestion

HERO = "hero"


def spawn_ego(session: Session, at: carla.Transform) -> carla.Actor:
    model = session.settings.ego.model
    models = sorted(blueprint.id for blueprint in session.blueprints.filter("vehicle.*"))
    if model not in models:
        raise KittiCarlaError(f"the server has no ego.model {model!r}. {suggestion(model, models)}")
    blueprint = session.blueprints.find(model)
    blueprint.set_attribute("role_name", HERO)  # a large map is loaded round it
    if (ego := session.spawn(blueprint, at)) is None:
        raise KittiCarlaError(
            f"{model} does not fit where the route starts; choose another spawn_point or start."
        )
    brake = carla.VehicleControl(brake=1.0, hand_brake=True)
    session.client.apply_batch_sync([carla.command.ApplyVehicleControl(ego.id, brake)])
    return ego


def find_ego(session: Session) -> carla.Actor | None:
    """The vehicle whose role or id is `ego_role`. None if the world simply has no hero."""
    wanted, vehicles = session.settings.ego_role, session.world.get_actors().filter("vehicle.*")
    roles = {vehicle.id: vehicle.attributes.get("role_name", "") for vehicle in vehicles}
    found = [actor_id for actor_id, role in roles.items() if wanted in (role, str(actor_id))]
    if len(found) > 1:
        raise KittiCarlaError(
            f"{len(found)} vehicles have the role {wanted!r}. Give one's id as ego_role: "
            f"{', '.join(map(str, sorted(found)[:10]))}."
        )
    if not found and wanted != HERO:
        hint = suggestion(wanted, sorted(set(roles.values()))) if roles else "It has no vehicle."
        raise KittiCarlaError(f"no vehicle in this world has the role or id {wanted!r}. {hint}")
    return vehicles.find(found[0]) if found else None
