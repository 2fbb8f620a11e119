"""Starts the embedded server, and stages scenes on it through the real client."""

import contextlib
import queue
import socket
import subprocess
import sys
import threading
import time

import carla
import numpy as np
import psutil

from kitti_carla_ros.simulator.ticker import wake_traffic_manager

POINT = np.dtype([("xyz", "<f4", 3), ("cosine", "<f4"), ("actor", "<u4"), ("tag", "<u4")])
COMMAND = [sys.executable, "-m", "kitti_carla_ros", "sim"]
PAPER_LIDAR = {
    "channels": 64,
    "range": 80,
    "points_per_second": 1_280_000,
    "upper_fov": 2,
    "lower_fov": -24.8,
}


def at(x=0.0, y=0.0, z=0.0, pitch=0.0, yaw=0.0, roll=0.0):
    return carla.Transform(carla.Location(x, y, z), carla.Rotation(pitch, yaw, roll))


def xyz(vector):
    return np.array([vector.x, vector.y, vector.z])


def points(measurement):
    return np.frombuffer(measurement.raw_data, POINT).copy()


def pixels(image):
    return np.frombuffer(image.raw_data, np.uint8).reshape(image.height, image.width, 4).copy()


def metres(image):
    return pixels(image)[..., :3] @ np.array([65536, 256, 1]) * 1000 / (2**24 - 1)


def moved(transform, xyz):
    """Through the client's own matrix."""
    matrix = np.array(transform.get_matrix())
    return xyz @ matrix[:3, :3].T + matrix[:3, 3]


def seen_from(transform, xyz):
    matrix = np.array(transform.get_matrix())
    return (xyz - matrix[:3, 3]) @ matrix[:3, :3]


def _local_ports():
    return {connection.laddr.port for connection in psutil.Process().net_connections("tcp")}


@contextlib.contextmanager
def serving(*arguments):
    process = subprocess.Popen(
        [*COMMAND, "--port", "0", *arguments], stdout=subprocess.PIPE, text=True
    )
    try:
        line = process.stdout.readline()
        assert line.startswith("embedded CARLA server listening on 127.0.0.1:")
        process.port = int(line.rpartition(":")[2])
        yield process
    finally:
        process.terminate()
        process.communicate()


class Stage:
    """A fresh synchronous world."""

    def __init__(self, port, town="embedded-city", step=0.05, opendrive=None):
        self.client = carla.Client("127.0.0.1", port)
        self.client.set_timeout(60)
        settings = carla.WorldSettings(synchronous_mode=True, fixed_delta_seconds=step)
        self.client.get_world().apply_settings(settings)
        if opendrive:
            self.world = self.client.generate_opendrive_world(opendrive, reset_settings=False)
        else:
            self.world = self.client.load_world(town, False)
        self.map = self.world.get_map()
        self.spawn_points = self.map.get_spawn_points()
        self.library = self.world.get_blueprint_library()
        self.sensors, self.manager = [], None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for sensor in self.sensors:
            sensor.stop()
        if self.manager:
            self.manager.shut_down()
        if self.sensors:
            time.sleep(0.3)  # A callback still in flight would abort the interpreter.

    def tick(self):
        """Wakes a deadlocked Traffic Manager, which pytest's timeout could not interrupt."""
        if not self.manager:
            return self.world.tick()
        waker = threading.Timer(5, wake_traffic_manager, [self.manager.get_port()])
        waker.start()
        try:
            return self.world.tick()
        finally:
            waker.cancel()

    def spawn(self, name, transform, parent=None, **attributes):
        blueprint = self.library.find(name)
        for key, value in attributes.items():
            blueprint.set_attribute(key, str(value))
        return self.world.spawn_actor(blueprint, transform, attach_to=parent)

    def ego(self, index=0):
        return self.spawn("vehicle.tesla.model3", self.spawn_points[index], role_name="hero")

    def ahead(self, x, y=0.0, z=0.0, yaw=0.0, index=0):
        """A pose relative to a spawn point."""
        origin = self.spawn_points[index]
        return at(*moved(origin, np.array([x, y, z])), yaw=origin.rotation.yaw + yaw)

    def listen(self, name, transform, parent=None, **attributes):
        """Spawn a sensor, and return a function that waits for its next measurement."""
        sensor, inbox = self.spawn(f"sensor.{name}", transform, parent, **attributes), queue.Queue()
        before = _local_ports()
        sensor.listen(inbox.put)
        self.sensors.append(sensor)
        # The stream connects in the background. The calls make sure the server has seen it.
        while not _local_ports() - before:
            time.sleep(0.01)
        time.sleep(0.15)
        for _ in range(3):
            self.world.get_settings()
        return lambda timeout=60: inbox.get(timeout=timeout)

    def start_manager(self):
        """It runs freely until made synchronous, so a repeatable drive starts it well before."""
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        self.manager = self.client.get_trafficmanager(port)
        self.manager.set_synchronous_mode(True)

    def autopilot(self, vehicles):
        if not self.manager:
            self.start_manager()
        self.manager.set_random_device_seed(1)
        for vehicle in vehicles:
            vehicle.set_autopilot(True, self.manager.get_port())
