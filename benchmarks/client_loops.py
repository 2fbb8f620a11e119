"""The two baselines that talk to the server. Each prints the seconds that its frames took.

python benchmarks/client_loops.py bare|script SETTINGS.yaml OUT

The world and its traffic are set up by the product's own code, so they are the bridge's exactly.
"""

import os
import queue
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import carla
import numpy as np

from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.core.sample import split_stream
from kitti_carla_ros.settings.drive import Settings, load_settings
from kitti_carla_ros.simulator.axes import carla_transform
from kitti_carla_ros.simulator.scene import Scene
from kitti_carla_ros.simulator.sensors import camera_streams
from kitti_carla_ros.simulator.server import parse_address
from kitti_carla_ros.simulator.session import Session
from kitti_carla_ros.simulator.ticker import wake_traffic_manager

Inbox = queue.SimpleQueue[Any]
TIMEOUT_S = 60
STALL_S = 0.5
TRAFFIC_MANAGER_STEP_S = 0.05
FLIP_Y = np.array([1, -1, 1, 1], np.float32)
SEMANTIC_POINT = np.dtype([("xyz_cosine", "<f4", 4), ("instance", "<u4"), ("tag", "<u4")])


class WatchedSession(Session):
    """Wakes a deadlocked Traffic Manager, and does not count the wait against the baseline."""

    _ticks = 0
    _in_tick = False
    _stalled_s = 0.0

    def start_traffic_manager(self) -> None:
        super().start_traffic_manager()
        self.world.tick()  # the first one waits for its thread to start
        threading.Thread(target=self._watch, daemon=True).start()

    def tick(self) -> int:
        began, self._in_tick = time.perf_counter(), True
        frame: int = self.world.tick()
        self._ticks, self._in_tick = self._ticks + 1, False
        if (seconds := time.perf_counter() - began) > STALL_S:
            self._stalled_s += seconds
        return frame

    def seconds_of(self, loop: Callable[[], None]) -> float:
        began, self._stalled_s = time.perf_counter(), 0.0
        loop()
        return time.perf_counter() - began - self._stalled_s

    def _watch(self) -> None:
        while True:
            ticks, was_in_tick = self._ticks, self._in_tick
            time.sleep(STALL_S)
            if was_in_tick and ticks == self._ticks:
                print("Waking the baseline's Traffic Manager.", file=sys.stderr)
                wake_traffic_manager(self.traffic_manager_port)


def bare_loop(session: WatchedSession, lidar: Inbox, cameras: dict[str, Inbox]) -> None:
    """Ticks as the bridge does, with the Traffic Manager at 20 Hz, and discards the data."""
    timing, snapshots = session.settings.timing, Inbox()
    period = round(TRAFFIC_MANAGER_STEP_S * 1e9 / timing.tick_ns)
    session.on_tick(snapshots.put)
    session.client.apply_batch([], True)
    for tick in range(1, session.settings.frames * timing.ticks_per_sweep + 1):
        snapshots.get(timeout=TIMEOUT_S)
        if tick % period == period // 2:
            session.tick()
        else:
            session.client.apply_batch([], True)
        lidar.get(timeout=TIMEOUT_S)
        for images in cameras.values() if tick % timing.ticks_per_sweep == 0 else ():
            images.get(timeout=TIMEOUT_S)


def usual_script(
    session: WatchedSession, lidar: Inbox, cameras: dict[str, Inbox], out: Path
) -> None:
    """Ticks and saves as most scripts do: no de-skew, KITTI labels, depth camera or bag."""
    out.mkdir()
    saves = []
    with ThreadPoolExecutor() as threads, (out / "poses.txt").open("w") as poses:
        for frame in range(session.settings.frames):
            slices = []
            for _ in range(session.settings.timing.ticks_per_sweep):
                session.tick()
                measurement = lidar.get(timeout=TIMEOUT_S)
                slices.append(bytes(measurement.raw_data))
            points: Array = np.frombuffer(b"".join(slices), SEMANTIC_POINT)
            (points["xyz_cosine"] * FLIP_Y).tofile(out / f"{frame:06d}.bin")
            (points["tag"] | points["instance"] << 16).tofile(out / f"{frame:06d}.label")
            print(*np.ravel(measurement.transform.get_matrix()[:3]), file=poses)
            for side, images in cameras.items():
                image, path = images.get(timeout=TIMEOUT_S), out / f"{frame:06d}_{side}.png"
                saves.append(threads.submit(image.save_to_disk, str(path)))
    for save in saves:
        save.result()


def mount_rig(
    session: Session, ego: carla.Actor, streams: tuple[str, ...]
) -> tuple[Inbox, dict[str, Inbox]]:
    def mount(name: str, position_base: Any, **attributes: float) -> Inbox:
        blueprint, inbox = session.blueprints.find(name), Inbox()
        for key, value in attributes.items():
            blueprint.set_attribute(key, str(value))
        session.listen(
            session.spawn(blueprint, carla_transform(position_base, (0, 0, 0, 1)), ego), inbox.put
        )
        return inbox

    rig = session.rig
    lidar = rig.lidars[rig.kitti.lidar]
    lidar_inbox = mount(
        "sensor.lidar.ray_cast_semantic",
        lidar.position_m,
        channels=lidar.channels,
        range=lidar.range_m,
        rotation_frequency=lidar.rotation_hz,
        points_per_second=lidar.points_per_second,
        upper_fov=lidar.upper_fov_deg,
        lower_fov=lidar.lower_fov_deg,
    )
    cameras = {}
    for stream in streams:
        name, kind = split_stream(stream)
        camera = rig.cameras[name]
        cameras[stream] = mount(
            "sensor.camera.depth" if kind == "depth" else "sensor.camera.rgb",
            camera.position_m,
            image_size_x=camera.width,
            image_size_y=camera.height,
            fov=session.distorters[name].fov_deg,
            sensor_tick=1 / lidar.rotation_hz,
        )
    return lidar_inbox, cameras


def warm_up(session: WatchedSession, lidar: Inbox, cameras: dict[str, Inbox]) -> None:
    """Ends half a sweep after the cameras fired, with every inbox empty."""
    slices = session.settings.timing.ticks_per_sweep
    time.sleep(0.5)  # `listen` returns before its stream is connected
    for _ in range(3 * slices):
        frame = session.tick()
    fired = frame - slices
    for images in cameras.values():
        while (latest := images.get(timeout=TIMEOUT_S).frame) <= frame - slices:
            pass
        fired = latest
    middle = fired + slices // 2
    while (frame - middle) % slices:
        frame = session.tick()
    for images in cameras.values() if frame > middle else ():
        images.get(timeout=TIMEOUT_S)
    while lidar.get(timeout=TIMEOUT_S).frame < frame:
        pass


def seconds_of(kind: str, settings: Settings, out: Path) -> float:
    session = WatchedSession(parse_address(settings.carla), settings)
    try:
        session.open_world()
        scene = Scene(session, endless=False)
        for _ in range(round(settings.simulation.settle_s / settings.simulation.step_s)):
            session.tick()
        streams = camera_streams(settings.rig) if kind == "bare" else tuple(settings.rig.cameras)
        lidar, cameras = mount_rig(session, scene.ego, streams)
        warm_up(session, lidar, cameras)
        scene.release()
        assert session.traffic_manager is not None
        session.traffic_manager.set_desired_speed(scene.ego, settings.ego.speed_kmh)
        scene.ego.set_autopilot(True, session.traffic_manager_port)
        if kind == "script":
            return session.seconds_of(partial(usual_script, session, lidar, cameras, out))
        return session.seconds_of(partial(bare_loop, session, lidar, cameras))
    finally:
        session.close()


if __name__ == "__main__":
    print(seconds_of(sys.argv[1], load_settings(sys.argv[2]), Path(sys.argv[3])), flush=True)
    # The CARLA client's threads can abort an interpreter that is shutting down.
    os._exit(0)
