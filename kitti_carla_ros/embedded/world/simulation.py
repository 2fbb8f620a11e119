"""The simulated world, and what happens in one tick."""

import os
import struct
import time

import msgpack
import numpy as np

from kitti_carla_ros.embedded.faults import Faults
from kitti_carla_ros.embedded.jit import Array
from kitti_carla_ros.embedded.protocol.streams import Streams
from kitti_carla_ros.embedded.rendering import embree
from kitti_carla_ros.embedded.rendering.render_thread import RenderJob, RenderThread
from kitti_carla_ros.embedded.rendering.renderer import Renderer, SceneState
from kitti_carla_ros.embedded.world import bodies, contacts, physics
from kitti_carla_ros.embedded.world.actors import Actor, Actors
from kitti_carla_ros.embedded.world.mesh import Tag
from kitti_carla_ros.embedded.world.sensors import COLLISION, RGB, RayCastLidar, SceneCamera, Sensor
from kitti_carla_ros.embedded.world.signal_control import SignalControl
from kitti_carla_ros.embedded.world.town import Town
from kitti_carla_ros.embedded.world.weather import Weather

_STATE = 17
_STATE_PREAMBLE = struct.Struct("<Qdf12xI")
_FREE_STEP_S = 0.05
_SHORTEST_STEP_S = 0.0005  # Unreal's, which it applies without a word.
_PHANTOM_DEG_PER_S, _PHANTOM_FROM_S = 0.9, 0.004
_TILE_M = 2000.0


class World:
    def __init__(self, town: Town, streams: Streams, faults: Faults, canned: bool) -> None:
        self.streams, self.faults, self._canned = streams, faults, canned
        self.synchronous = False
        self.fixed_step_s: float | None = None
        self.longest_substep_s = 0.01
        self.ticks_requested = 0  # an asynchronous world saves them up, as CARLA 0.9.16 does
        self.frame = 0
        self.episode = time.time_ns() % 2**48  # So that a client notices a restarted server.
        self.town = town
        self.actors = Actors(town, streams, faults)
        self._renderer: Renderer | None = None
        self._render_thread = RenderThread(faults, canned, lambda: self.frame)
        self._wheels, self._beams = (
            (packet, packet.view(np.int32)) for packet in (embree.new_packet(), embree.new_packet())
        )
        self.load(town)

    def load(self, town: Town) -> None:
        for sensor, _ in self.actors.sensors:
            self.streams.remove(sensor.stream)
        if town is not self.town:
            self.town, self._renderer = town, None
        self.actors = Actors(town, self.streams, self.faults)
        self.signals = SignalControl(town.signals)
        self.episode += 1
        self.weather = Weather()
        self._seconds = 0.0
        self._map_changed = True
        self.restart_clock()

    @property
    def step_s(self) -> float:
        return max(self.fixed_step_s or _FREE_STEP_S, _SHORTEST_STEP_S)

    def restart_clock(self) -> None:
        """Restarts the lights and sensors, so that nothing depends on the world's age."""
        self._ticks = 0
        self.signals.reset()
        for sensor, _ in self.actors.sensors:
            sensor.restart(self.step_s)

    def request_tick(self) -> int:
        """Queues a tick. Returns the next frame's number, even if earlier requests are waiting."""
        if self.faults.collapsed_cues:
            # Later builds set a target time instead, which a float32 step can fall short of.
            self.ticks_requested = 1 + (float(np.float32(self.step_s)) < self.step_s)
        else:
            self.ticks_requested += 1
        return self.frame + 1

    def tick(self) -> None:
        if self.faults.slow_ticks:
            time.sleep(self.faults.slow_ticks / 1000)
        self.frame += 1
        if self.faults.vanish and self.frame >= self.faults.vanish:
            os._exit(1)
        actors, step_s = self.actors, self.step_s
        step_ns = round(step_s * 1e7) * 100  # The same for a step that was rounded to float32.
        self._seconds += float(np.float32(step_s))
        self._ticks += 1
        if actors.solid:
            probe = (embree.INTERSECT, self.town.ground_scene.handle, *self._wheels)
            physics.step(actors.bodies, probe, step_s)
        self.signals.step(actors.bodies, actors.records, step_s)
        bodies.report(actors.bodies, actors.records, step_s)
        if self.faults.phantom_yaw_rate and min(step_s, self.longest_substep_s) > _PHANTOM_FROM_S:
            actors.records["spin_deg"][actors.bodies["speed"] > 1, 2] += _PHANTOM_DEG_PER_S
        preamble = _STATE_PREAMBLE.pack(self.episode, time.monotonic(), step_s, self._map_changed)
        state = preamble, actors.records.tobytes()
        self.streams.state.send(_STATE, self.frame, self._seconds, bytes(24), *state)
        self._map_changed = False
        cameras = []
        for sensor, pose in actors.sensors:
            if not sensor.fires(step_ns):
                continue
            if isinstance(sensor, RayCastLidar):
                self._scan(sensor, pose)
            elif sensor.kind == COLLISION:
                self._feel(sensor, pose)
            elif isinstance(sensor, SceneCamera) and not self._withholds(sensor):
                cameras.append((sensor, pose.copy(), sensor.expose(step_s)))
        if cameras:
            self._submit_images(cameras)

    def first_hit(self, start: Array, direction: Array, reach_m: float) -> tuple[float, int] | None:
        """The distance and tag at which a ray meets the scenery."""
        packet, words = self._beams
        words[embree.VALID] = [-1] + [0] * (embree.LANES - 1)
        packet[embree.ORIGIN : embree.ORIGIN + 3, 0], packet[embree.FAR, 0] = start, reach_m
        packet[embree.DIRECTION : embree.DIRECTION + 3, 0] = direction
        embree.trace(embree.INTERSECT, self.town.lidar_scene(-1).handle, packet, words)
        tag = int(words[embree.GROUP, 0])
        return (float(packet[embree.FAR, 0]), tag) if tag >= 0 else None

    def _feel(self, sensor: Sensor, pose: Array) -> None:
        """Reports a contact on each tick that it lasts. As in CARLA, walkers give none."""
        actors = self.actors
        if (owner := actors.by_id.get(actors.owners[sensor])) is None:
            return
        body = actors.body(owner.id)
        if other_id := contacts.touched_actor(body, actors.bodies, False):
            other = actors.get(other_id)
        elif contacts.first_touched(body, self.town.parked_boxes) >= 0:
            other = Actor(0, [0, "static.car", []])
        else:
            return
        event = msgpack.packb([owner.wire(), other.wire(), [0, 0, 0]])
        sensor.stream.send(sensor.kind, self.frame, self._seconds, pose.tobytes(), event)

    def _scan(self, lidar: RayCastLidar, pose: Array) -> None:
        scene = self.town.lidar_scene(Tag.BUILDING if self.faults.lidar_misses_buildings else -1)
        probe = (embree.INTERSECT, scene.handle, *self._beams)
        payload = lidar.measure(
            probe, self.actors.bodies, pose.astype(float), self.step_s, self._canned
        )
        if payload:
            header = self._header(pose)
            lidar.stream.send(lidar.kind, self.frame, self._seconds, header, *payload)

    def _header(self, pose: Array) -> bytes:
        """The pose that a LiDAR reports, which on a large map is from a local origin."""
        if not (self.faults.moving_origin or self.faults.wrong_headers):
            return pose.tobytes()
        moves = 1 + (self._ticks >= self.faults.moving_origin) if self.faults.moving_origin else 0
        shift = np.array([0.1 * self.faults.wrong_headers - moves * _TILE_M, 0, 0, 0, 0, 0])
        return bytes((pose + shift).astype(np.float32).tobytes())

    def _withholds(self, camera: SceneCamera) -> bool:
        camera.images += 1
        if camera.images != self.faults.absent_image:
            return False
        return [camera] == [sensor for sensor, _ in self.actors.sensors if sensor.kind == RGB][-1:]

    def _submit_images(self, cameras: list[tuple[SceneCamera, Array, float]]) -> None:
        self._renderer = self._renderer or Renderer(self.town.triangles)
        solid = self.actors.bodies[self.actors.bodies["kind"] != bodies.OTHER]
        meshes = [a.meshes[pose] for a, pose in zip(self.actors.solid, solid["pose"], strict=True)]
        instant = SceneState(solid, meshes, self.signals.states, self.weather, self._ticks)
        self._render_thread.submit(
            RenderJob(self.frame, self._seconds, self._renderer, instant, cameras)
        )
