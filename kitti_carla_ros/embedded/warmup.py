"""Runs every kernel once, so that no client ever waits for the compiler."""

import numpy as np

from kitti_carla_ros.embedded.rendering import embree, scan
from kitti_carla_ros.embedded.rendering.renderer import Renderer, SceneState
from kitti_carla_ros.embedded.world import bodies, contacts, mesh, physics
from kitti_carla_ros.embedded.world.mesh import Look, Material, Tag
from kitti_carla_ros.embedded.world.sensors import DEPTH, RGB, Viewport
from kitti_carla_ros.embedded.world.signal_control import SignalControl
from kitti_carla_ros.embedded.world.weather import Weather


def compile_kernels() -> None:
    block = mesh.box((2, -1, -1), (3, 1, 1), Look(Tag.BUILDING, Material.PLAIN, (0, 0, 0)))
    scene, packet = embree.Scene(block, mesh.TAG), embree.new_packet()
    probe = embree.INTERSECT, scene.handle, packet, packet.view(np.int32)
    table, lights = np.zeros(1, bodies.BODY), np.zeros(0, np.int64)
    records = np.zeros(1, bodies.RECORD)
    bodies.place(table, 0, np.zeros(6))
    physics.step(table, probe, 0.001)
    SignalControl([]).step(table, records, 0.001)
    contacts.touched_actor(table[0], table, True)
    bodies.report(table, records, 0.001)
    scan.cast(probe, table, np.zeros(6), np.ones((1, 2)), np.zeros(1), 1.0)
    renderer = Renderer(block)
    renderer.stage(SceneState(table, [block], lights, Weather(), 0))
    for kind in RGB, DEPTH:
        renderer.image(kind, np.zeros(6, np.float32), Viewport(4, 4, 90.0))
