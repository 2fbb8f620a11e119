"""Casts one tick's LiDAR rays against the town and the actors."""

import math

import numpy as np

from kitti_carla_ros.embedded.jit import Array, allocating_kernel, kernel
from kitti_carla_ros.embedded.rendering import embree
from kitti_carla_ros.embedded.rendering.embree import (
    DIRECTION,
    FAR,
    GROUP,
    LANES,
    NORMAL,
    ORIGIN,
    VALID,
)
from kitti_carla_ros.embedded.world.bodies import apply, rotation, unapply
from kitti_carla_ros.embedded.world.physics import Probe

POINT = np.dtype([("xyz", "<f4", 3), ("cosine", "<f4"), ("actor", "<u4"), ("tag", "<u4")])
_SIDE = 4  # A packet is 4 channels by 4 azimuths, which keeps its rays close together.


@allocating_kernel
def _frames(
    bodies: Array, pose: Array, azimuths: Array, range_m: float, backwards: bool
) -> tuple[Array, Array, int]:
    """The town and each actor that the rays can reach, as seen from the sensor.

    Returns rotations from the sensor's axes, with the sensor's position as a fourth row, and for
    each its scene and actor id. `backwards` says that some rays point away from their azimuth.
    """
    turn = rotation(math.radians(pose[3]), math.radians(pose[4]), math.radians(pose[5]))
    frames, owners = np.empty((len(bodies) + 1, 4, 3)), np.zeros((len(bodies) + 1, 2), np.int64)
    for i in range(3):
        frames[0, 3, i] = pose[i]
        for j in range(3):
            frames[0, i, j] = turn[i, j]
    spread = 0.0
    for azimuth in azimuths:
        spread = max(spread, abs(azimuth - azimuths[0]))
    count, c, s = 1, math.cos(azimuths[0]), math.sin(azimuths[0])
    for row in range(len(bodies)):
        body = bodies[row]
        position, extent, angles = body["position"], body["extent"], body["angles"]
        dx, dy, dz = position[0] - pose[0], position[1] - pose[1], position[2] - pose[2]
        x, y, _ = unapply(turn, dx, dy, dz)
        radius = math.sqrt(extent[0] ** 2 + extent[1] ** 2 + (extent[2] + body["centre_z"]) ** 2)
        distance = math.sqrt(x * x + y * y)
        if body["scenes"][0] == 0 or distance > range_m + radius:
            continue
        aside = abs(y * c - x * s) if backwards or x * c + y * s > 0 else distance
        if aside > radius + distance * spread:
            continue
        own = rotation(angles[0], angles[1], angles[2])
        frame = frames[count]
        for j in range(3):
            frame[0, j], frame[1, j], frame[2, j] = unapply(own, turn[0, j], turn[1, j], turn[2, j])
        frame[3, 0], frame[3, 1], frame[3, 2] = unapply(own, -dx, -dy, -dz)
        owners[count, 0], owners[count, 1] = body["scenes"][body["pose"]], body["id"]
        count += 1
    return frames, owners, count


@kernel
def _trace(probe: Probe, scene: int, actor: int, frame: Array, rays: Array, hits: Array) -> None:
    """Trace one packet in one body's axes. `hits` is cosine, actor and tag for each ray."""
    intersect, _, packet, words = probe
    for lane in range(LANES):
        x, y, z = apply(frame, rays[0, lane], rays[1, lane], rays[2, lane])
        packet[DIRECTION, lane], packet[DIRECTION + 1, lane], packet[DIRECTION + 2, lane] = x, y, z
    for axis in range(3):
        for lane in range(LANES):
            packet[ORIGIN + axis, lane] = frame[3, axis]
    embree.trace(intersect, scene, packet, words)
    for lane in range(LANES):
        if words[GROUP, lane] >= 0:
            dot = size = np.float64(0)
            for axis in range(3):
                normal = np.float64(packet[NORMAL + axis, lane])
                dot += normal * packet[DIRECTION + axis, lane]
                size += normal * normal
            hits[0, lane] = min(abs(dot) / math.sqrt(size), 1.0)
            hits[1, lane], hits[2, lane] = actor, words[GROUP, lane]


@allocating_kernel
def cast(
    probe: Probe, bodies: Array, pose: Array, elevations: Array, azimuths: Array, range_m: float
) -> tuple[Array, Array]:
    """Hits in each channel, and the points in CARLA's order. `elevations` is cosine and sine."""
    channels, columns, packet, words = len(elevations), len(azimuths), probe[2], probe[3]
    points, counts = np.empty(channels * columns, POINT), np.zeros(channels, np.uint32)
    rays, hits, bearings = np.empty((3, LANES)), np.empty((3, LANES)), np.empty((2, _SIDE))
    for lane in range(LANES):
        words[VALID, lane] = -1
    backwards = min(elevations[0, 0], elevations[-1, 0]) < 0
    for first in range(0, columns, _SIDE):
        frames, owners, bodies_seen = _frames(
            bodies, pose, azimuths[first : first + _SIDE], range_m, backwards
        )
        owners[0, 0] = probe[1]
        for i in range(_SIDE):
            azimuth = azimuths[min(first + i, columns - 1)]
            bearings[0, i], bearings[1, i] = math.cos(azimuth), math.sin(azimuth)
        for top in range(0, channels, _SIDE):
            for lane in range(LANES):
                channel = min(top + lane // _SIDE, channels - 1)
                rays[0, lane] = elevations[channel, 0] * bearings[0, lane % _SIDE]
                rays[1, lane] = elevations[channel, 0] * bearings[1, lane % _SIDE]
                rays[2, lane] = elevations[channel, 1]
                packet[FAR, lane], hits[2, lane] = range_m, -1.0
            for i in range(bodies_seen):
                _trace(probe, owners[i, 0], owners[i, 1], frames[i], rays, hits)
            for lane in range(LANES):
                channel = top + lane // _SIDE
                if hits[2, lane] >= 0 and channel < channels and first + lane % _SIDE < columns:
                    point = points[channel * columns + counts[channel]]
                    counts[channel] += 1
                    for axis in range(3):
                        point["xyz"][axis] = rays[axis, lane] * packet[FAR, lane]
                    point["cosine"] = hits[0, lane]
                    point["actor"], point["tag"] = hits[1, lane], hits[2, lane]
    total = 0
    for channel in range(channels):
        for i in range(counts[channel]):
            points[total] = points[channel * columns + i]
            total += 1
    return counts, points[:total]
