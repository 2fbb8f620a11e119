"""Vehicle shapes. The origin is on the ground under the middle of the bounding box."""

from functools import cache

import numpy as np

from kitti_carla_ros.embedded.jit import Array
from kitti_carla_ros.embedded.world import mesh
from kitti_carla_ros.embedded.world.catalogue import VEHICLES, VehicleModel
from kitti_carla_ros.embedded.world.mesh import Look, Material, Tag
from kitti_carla_ros.embedded.world.people import Limb, figure, fitted

# In half-lengths: the cabin's rear and front at the waist, then at the roof. Then the waist and
# the roof as shares of the height, and the number of side windows.
_CABINS = {
    "saloon": (-0.76, 0.50, -0.38, 0.14, 0.63, 1.0, 2),
    "hatchback": (-0.95, 0.54, -0.72, 0.16, 0.61, 1.0, 2),
    "estate": (-0.96, 0.46, -0.84, 0.20, 0.62, 1.0, 3),
    "van": (0.25, 0.80, 0.25, 0.55, 0.52, 0.88, 1),
    "lorry": (0.45, 0.95, 0.45, 0.85, 0.48, 0.80, 1),
    "bus": (-0.98, 0.98, -0.97, 0.94, 0.46, 0.88, 7),
}


@cache
def vehicle_mesh(model: VehicleModel) -> Array:
    length, width, height = model.size
    parts = _two_wheeler(model) if model.wheels == 2 else _body(model) + _trim(model)
    return fitted(mesh.join(parts), (-length / 2, -width / 2, 0), (length / 2, width / 2, height))


def any_car(rng: np.random.Generator) -> tuple[VehicleModel, Array]:
    """A European car of a random size and outline, and its mesh."""
    length = float(np.clip(rng.normal(4.15, 0.38), 3.3, 5.0))
    width, height = rng.normal((1.87 + 0.12 * (length - 4.15), 1.45), (0.05, 0.05))
    height += rng.uniform(0.1, 0.35) * (rng.random() < 0.25)  # a people carrier
    long = length > 4.3
    shape = ("saloon", "estate")[rng.integers(2)] if long else "hatchback"
    model = VehicleModel("", "car", shape, (length, width, height))
    car = vehicle_mesh.__wrapped__(model).copy()
    x, y, z = np.moveaxis(mesh.corners(car) / (length / 2, width / 2, height), 2, 0)
    mirror = (np.abs(y) > 0.96) & (z > 0.55)
    # Its corners are rounded, its cabin slides, and its body is narrower than its mirrors.
    x = x * (1 - rng.uniform(0.04, 0.14) * (y**2 - 0.3).clip(0))
    x += rng.uniform(-0.12, 0.1) * (z - 0.6).clip(0) / 0.4
    y = np.where(mirror, y, 0.92 * y)
    z += rng.uniform(-0.04, 0.07) * np.sin(np.pi * z.clip(0, 1))
    corners = np.stack([x.clip(-1, 1), y, z], axis=2) * (length / 2, width / 2, height)
    car[:, : mesh.UV] = corners.reshape(-1, 9)
    return model, car


def _body(model: VehicleModel) -> list[Array]:
    x, y, height = model.size[0] / 2, model.size[1] / 2 * 0.95, model.size[2]
    rear, front, roof_rear, roof_front, waist, roof, windows = _CABINS[model.shape]
    waist, roof, sill = waist * height, roof * height - 0.04, 0.14 * height
    paint = Look(model.tag, Material.PAINT, (0, 0, 0))
    sections = []
    stations = (-0.99, 0.88, 0.9), (min(rear, -0.85), 1, 1), (front, 1, 1), (0.93, 0.96, 0.87)
    for at, wide, tall in *sorted(stations), (0.99, 0.8, 0.72 if front < 0.9 else 0.98):
        half = [(0.94, sill), (1.0, 0.72 * waist * tall), (0.92, waist * tall)]
        ring = [(at * x, share * wide * y, z) for share, z in half]
        sections.append(ring + [(a, -b, c) for a, b, c in ring[::-1]])
    top_y = y * (0.74 if model.base_type == "car" else 0.87)
    low = mesh.rectangle(rear * x, front * x, -0.9 * y, 0.9 * y, waist)
    high = mesh.rectangle(roof_rear * x, roof_front * x, -top_y, top_y, roof)
    lid = high * (0.97, 0.9, 0) + (0, 0, height if model.shape != "lorry" else roof + 0.1)
    parts = [
        mesh.loft(sections, paint),
        mesh.loft([low, high], Look(model.tag, Material.GLASS, (30, 36, 42))),
        mesh.loft([high, lid], paint),
    ]
    for share in np.linspace(0, 1, windows + 1):
        for a, b in (0, 1), (3, 2):
            ends = [ring[a] + (ring[b] - ring[a]) * share for ring in (low, high)]
            parts.append(mesh.tube(ends[0], ends[1], 0.05, paint, 3))
    if model.shape == "van":
        floor = mesh.rectangle(-0.98 * x, rear * x, -0.92 * y, 0.92 * y, 0.85 * waist)
        parts.append(mesh.loft([floor, floor * (1, 0.92, 0) + (0, 0, height)], paint))
    if model.shape == "lorry":
        cargo = Look(model.tag, Material.PLAIN, (214, 214, 208))
        parts.append(mesh.box((-x, -y / 0.95, 0.3 * height), (0.42 * x, y / 0.95, height), cargo))
    return parts


def _trim(model: VehicleModel) -> list[Array]:
    """Wheels, lights, number plates and mirrors."""
    x, y, height = model.size[0] / 2, model.size[1] / 2, model.size[2]
    front, waist = _CABINS[model.shape][1] * x, _CABINS[model.shape][4] * height
    radius = 0.2 + 0.085 * height
    black, silver, red = (
        Look(model.tag, Material.PLAIN, colour)
        for colour in ((28, 28, 30), (215, 215, 215), (190, 24, 24))
    )
    parts = [mesh.box((-x, -0.26, 0.42 * waist), (x, 0.26, 0.42 * waist + 0.12), silver)]
    for side in -y, y:
        for axle in -0.6 * x, 0.62 * x:
            hub = (axle, 0.97 * side, radius)
            parts.append(mesh.tube((axle, 0.72 * side, radius), hub, radius, black, 12))
            parts.append(mesh.tube(hub, (axle, 0.98 * side, radius), (0.6 * radius, 0), silver))
        for end, z, look in (x, 0.58 * waist, silver), (-x, 0.7 * waist, red):
            parts.append(mesh.box((0.93 * end, 0.42 * side, z), (end, 0.76 * side, z + 0.12), look))
        parts.append(
            mesh.box((front - 0.3, 0.84 * side, waist), (front - 0.2, side, waist + 0.12), black)
        )
    return parts


def _two_wheeler(model: VehicleModel) -> list[Array]:
    x, y, height = model.size[0] / 2, model.size[1] / 2, model.size[2]
    motor = model.base_type == "motorcycle"
    paint = Look(model.tag, Material.PAINT, (0, 0, 0))
    black = Look(model.tag, Material.PLAIN, (30, 30, 32))
    radius = 0.3 if motor else 0.33
    axle = x - radius
    seat, crank, bars = (-0.3 * x, 0, height - 0.8), (-0.08, 0, 0.3), (0.45 * x, 0, 0.62 * height)
    parts = [mesh.tube((bars[0], -y, bars[2]), (bars[0], y, bars[2]), 0.02, black, 4)]
    for hub in -axle, axle:
        if motor:
            parts.append(mesh.tube((hub, -0.07, radius), (hub, 0.07, radius), radius, black, 12))
        else:
            parts.append(_tyre(hub, radius, black))
    back, fore = (-axle, 0, radius), (axle, 0, radius)
    frame = (back, seat), (back, crank), (seat, crank), (seat, bars), (crank, bars), (bars, fore)
    parts += [mesh.tube(a, b, 0.04 if motor else 0.025, paint, 4) for a, b in frame]
    if motor:
        parts.append(
            mesh.tube((-0.9 * x, 0, 0.7), (0.62 * x, 0, 0.68), (0.08, 0.16, 0.25, 0.17), paint)
        )
        parts.append(mesh.box((-0.3, -0.17, 0.2), (0.35, 0.17, 0.55), black))
    neck = (seat[0] + 0.24, 0, height - 0.26)
    spine = np.array([(seat[0], 0, seat[2] + 0.06), neck, (neck[0] + 0.06, 0, height)])
    legs: list[Limb] = []
    arms: list[Limb] = []
    for side in -1, 1:
        pedal = 0.0 if motor else 0.13 * side
        knee = (seat[0] + 0.38, 0.2 * side, seat[2] - 0.14 + pedal)
        legs.append(
            ((seat[0], 0.1 * side, seat[2] + 0.04), knee, (-0.05, 0.19 * side, 0.3 + pedal))
        )
        elbow = ((neck[0] + bars[0]) / 2, 0.8 * y * side, bars[2] + 0.13)
        hand = (bars[0], 0.85 * y * side, bars[2])
        arms.append(((neck[0] - 0.02, 0.19 * side, neck[2] - 0.07), elbow, hand))
    return [*parts, figure(Tag.RIDER, VEHICLES.index(model), spine, legs, arms, 1.0)]


def _tyre(hub: float, radius: float, look: Look) -> Array:
    angles = np.linspace(0, 2 * np.pi, 13)
    spoke = np.stack([np.cos(angles), np.zeros(13), np.sin(angles)], axis=1)
    section = (radius, -0.025), (radius, 0.025), (radius - 0.06, 0.0), (radius, -0.025)
    rims = [spoke * r + (hub, y, radius) for r, y in section]
    return mesh.join(mesh.strip(rims[i], rims[i + 1], look) for i in range(3))
