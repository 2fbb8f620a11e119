"""Drives in this process, so that a test can put actors where it wants them."""

import itertools
import os
import sys
from contextlib import contextmanager

import carla
import numpy as np

from kitti_carla_ros.core.geometry import invert, transform_points
from kitti_carla_ros.recorded.assembly import Assembler
from kitti_carla_ros.settings.drive import load_settings
from kitti_carla_ros.simulator.run import SimulationRun
from kitti_carla_ros.simulator.server import parse_address
from kitti_carla_ros.simulator.session import Session

EMPTY_STREET = {
    "vehicles": 0,
    "cyclists": 0,
    "pedestrians": 0,
    "ego": {"speed_kmh": 0},
    "cameras": {"width": 696, "height": 512},
    "simulation": {"step_s": 0.01},
}


def give_up(reason):
    """Nothing else ends a test whose thread is stuck in the client."""
    print(reason, file=sys.__stderr__, flush=True)
    os._exit(1)


class Stage:
    def __init__(self, session, settings):
        self.session, self.settings = session, settings
        self.drive = SimulationRun(session, lambda: False, give_up)
        self.slices = self.drive.slices()
        self._assembler = Assembler.of(settings)

    def ahead(self, forward_m, left_m=0.0, yaw_deg=0.0, lift_m=0.3):
        ego = self.drive.scene.ego.get_transform()
        location = ego.transform(carla.Location(forward_m, -left_m, lift_m))
        return carla.Transform(location, carla.Rotation(yaw=ego.rotation.yaw + yaw_deg))

    def put(self, model, kind, at):
        actor = self.session.spawn(self.session.blueprints.filter(model)[0], at)
        assert actor is not None
        self.drive.truth.add(actor, kind)
        return actor

    def samples(self, count):
        for part in itertools.islice(self.slices, count * self.settings.timing.slices_per_sweep):
            part.add_to(self._assembler)
        return list(self._assembler.ready())


@contextmanager
def stage(address, **changes):
    settings = load_settings(EMPTY_STREET, changes)
    session = Session(parse_address(address), settings)
    try:
        session.open_world()
        staged = Stage(session, settings)
        try:
            yield staged
        finally:
            staged.drive.close()
    finally:
        session.close()


def actor_in(sample):
    (found,) = (item for item in sample.objects if not item.scenery)
    return found


def outside_m(item, points_map):
    """How far each point lies outside the object's box."""
    local = transform_points(invert(item.T_map_box), points_map)
    return (np.abs(local) - np.array(item.size_lwh) / 2).max(axis=1)
