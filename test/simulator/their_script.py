"""A user's traffic script, which treats the server as CARLA's generate_traffic.py does.

It has a process of its own, since a client steps every Traffic Manager in its process.
Arguments: the server's port, and any of the words that `main` looks for.
"""

import sys
import time

import carla

VEHICLES, WALKERS, WALKING_MPS, DRIVING_KMH = 6, 8, 1.4, 18
HERO_SPAWN_POINT, MANAGER_PORT = 4, 8123


def spawn_vehicles(client, world, manager):
    points = world.get_map().get_spawn_points()
    start = points[HERO_SPAWN_POINT]
    far = sorted(points, key=lambda point: -point.location.distance(start.location))
    batch, car = [], world.get_blueprint_library().find("vehicle.audi.tt")
    for point in [start, *far[: 3 * (VEHICLES - 1) : 3]]:
        car.set_attribute("role_name", "autopilot" if batch else "hero")
        autopilot = carla.command.SetAutopilot(carla.command.FutureActor, True, MANAGER_PORT)
        batch.append(carla.command.SpawnActor(car, point).then(autopilot))
    for car in world.get_actors([r.actor_id for r in client.apply_batch_sync(batch, True)]):
        manager.set_desired_speed(car, DRIVING_KMH)
        manager.ignore_lights_percentage(car, 100)


def spawn_walkers(client, world):
    """They start on the sidewalks near the hero's spawn point."""
    library = world.get_blueprint_library()
    start = world.get_map().get_spawn_points()[HERO_SPAWN_POINT].location
    world.set_pedestrians_seed(1)
    places = [world.get_random_location_from_navigation() for _ in range(1000)]
    places.sort(key=start.distance)
    walker, controller = library.filter("walker.*")[0], library.find("controller.ai.walker")
    batch = [carla.command.SpawnActor(walker, carla.Transform(at)) for at in places[:WALKERS]]
    walkers = [r.actor_id for r in client.apply_batch_sync(batch, True) if not r.error]
    batch = [carla.command.SpawnActor(controller, carla.Transform(), i) for i in walkers]
    controllers = world.get_actors([r.actor_id for r in client.apply_batch_sync(batch, True)])
    world.wait_for_tick()
    for controller in controllers:
        controller.start()
        controller.go_to_location(world.get_random_location_from_navigation())
        controller.set_max_speed(WALKING_MPS)


def main(port, *words):
    client = carla.Client("127.0.0.1", int(port))
    client.set_timeout(60)
    world = client.get_world()
    if "vehicles" in words:
        manager = client.get_trafficmanager(MANAGER_PORT)
        manager.set_hybrid_physics_mode("hybrid" in words)
        manager.set_synchronous_mode("synchronous" in words)
        world.apply_settings(world.get_settings())
        spawn_vehicles(client, world, manager)
    if "walkers" in words:
        spawn_walkers(client, world)
    print("spawned", flush=True)
    while True:
        world.wait_for_tick()
        time.sleep(0.004 * ("dawdles" in words))


if __name__ == "__main__":
    main(*sys.argv[1:])
