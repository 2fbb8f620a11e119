"""Motion: a kinematic bicycle under a sprung body, and walkers. Nothing stops at a contact.

A vehicle advances by the mean of its old and new rates, so that integrating them gives back its
pose. Whatever stands still is not touched at all.
"""

import math

import numpy as np

from kitti_carla_ros.embedded.jit import Array, kernel
from kitti_carla_ros.embedded.rendering import embree
from kitti_carla_ros.embedded.rendering.embree import DIRECTION, FAR, GROUP, LANES, ORIGIN, VALID
from kitti_carla_ros.embedded.world import drive_train
from kitti_carla_ros.embedded.world.bodies import VEHICLE, WALKER
from kitti_carla_ros.embedded.world.people import GAIT_POSES

_MAX_SUBSTEP_S = 0.0101
_UNDERSTEER_MPS = 22.0
_TYRE_LAG_S, _WALKER_LAG_S = 0.06, 0.12
_SPRING, _DAMPING = 9.0, 0.7  # Natural frequency in rad/s, and share of critical damping.
_SQUAT, _SWAY, _LEAN = 0.0035, 0.006, 0.05  # Radians for each m/s^2.
# CARLA scales Unreal's acceleration of 20.48 m/s^2 by the speed asked for over 40.96 m/s.
_WALKER_GAIN, _LEAST_MOVE_M = 0.5, 4e-6

# Embree's entry point, the ground scene, and a packet as floats and as integers.
Probe = tuple[int, int, Array, Array]


@kernel
def _ground_heights(probe: Probe, count: int, top: float) -> None:
    """Casts the packet's first `count` rays down from `top`. FAR becomes the ground's height."""
    intersect, scene, packet, words = probe
    for lane in range(LANES):
        words[VALID, lane] = -1 if lane < count else 0
        packet[ORIGIN + 2, lane], packet[DIRECTION + 2, lane], packet[FAR, lane] = top, -1.0, 1e3
    embree.trace(intersect, scene, packet, words)
    for lane in range(count):
        hit = words[GROUP, lane] >= 0
        packet[FAR, lane] = packet[ORIGIN + 2, lane] - packet[FAR, lane] if hit else -np.inf


@kernel
def _road_under(body: Array, probe: Probe) -> tuple[float, float, float]:
    """Height, pitch and roll of the plane through the four wheels."""
    packet, position, yaw = probe[2], body["position"], body["angles"][1]
    c, s = math.cos(yaw), math.sin(yaw)
    axle, track = 0.61 * body["extent"][0], 0.7 * body["extent"][1]
    lead = body["speed"] * _TYRE_LAG_S  # Looking ahead cancels the tyres' lag on a slope.
    for wheel in range(4):
        ahead, right = lead + (axle if wheel < 2 else -axle), track if wheel % 2 else -track
        packet[ORIGIN, wheel] = position[0] + ahead * c - right * s
        packet[ORIGIN + 1, wheel] = position[1] + ahead * s + right * c
    _ground_heights(probe, 4, position[2] + 1.5)
    z = packet[FAR]
    highest = max(max(z[0], z[1]), max(z[2], z[3]))
    if highest == -np.inf:
        return position[2], 0.0, 0.0
    for wheel in range(4):
        if z[wheel] < highest - 0.5 - 0.4 * axle:  # A crack in a bridge, or its edge.
            z[wheel] = highest
    pitch = math.atan((z[0] - z[2] + z[1] - z[3]) / (4 * axle))
    roll = 0.0 if body["two_wheeler"] else math.atan((z[0] - z[1] + z[2] - z[3]) / (4 * track))
    return 0.25 * (np.float64(z[0]) + z[1] + z[2] + z[3]), pitch, roll


@kernel
def _spring(body: Array, index: int, target: float, now: float, rate: float, dt: float) -> float:
    """The new rate of a sprung coordinate, whose support follows the target through the tyres."""
    # Two lags in a row keep the acceleration continuous, even over a kerb.
    drift = (body["tread"][index] - body["support"][index]) / (_TYRE_LAG_S / 2)
    body["tread"][index] += (target - body["tread"][index]) * dt / (_TYRE_LAG_S / 2)
    body["support"][index] += drift * dt
    pull = _SPRING**2 * (body["support"][index] - now) + 2 * _DAMPING * _SPRING * (drift - rate)
    return float(rate + pull * dt)


@kernel
def _advance(values: Array, rates: Array, new: tuple[float, float, float], dt: float) -> None:
    for axis in range(3):
        values[axis] += 0.5 * (rates[axis] + new[axis]) * dt
        rates[axis] = new[axis]


@kernel
def _drive(body: Array, probe: Probe, dt: float) -> None:
    position, angles, rates = body["position"], body["angles"], body["rates"]
    acceleration = drive_train.accelerate(body, dt)
    speed = body["speed"]
    if not body["cruising"]:
        body["slide"] = body["slide"] * (1 - 4 * dt) if abs(body["slide"]) > 1e-3 else 0.0
    if speed != 0 or body["slide"] != 0:
        body["resting"] = False
    if body["resting"]:
        return
    slip = math.atan(0.5 * drive_train.steer(body, dt) / (1 + (speed / _UNDERSTEER_MPS) ** 2))
    turning = 2 * speed * math.sin(slip) / body["wheelbase"]
    z, pitch, roll = _road_under(body, probe)
    lateral = min(max(speed * turning, -7.0), 7.0)
    body["slope"] += (pitch - body["slope"]) * dt / _TYRE_LAG_S
    pitch += _SQUAT * acceleration
    roll += lateral * (_LEAN if body["two_wheeler"] else -_SWAY)
    nodding = _spring(body, 1, pitch, angles[0], rates[0], dt)
    rolling = _spring(body, 2, roll, angles[2], rates[2], dt)
    rising = _spring(body, 0, z, position[2], body["velocity"][2], dt)
    _advance(angles, rates, (nodding, turning, rolling), dt)
    if abs(angles[1]) > math.pi:
        angles[1] -= math.copysign(2 * math.pi, angles[1])
    c, s = math.cos(angles[1] + slip), math.sin(angles[1] + slip)
    velocity = (speed * c - body["slide"] * s, speed * s + body["slide"] * c, rising)
    _advance(position, body["velocity"], velocity, dt)
    stirring = abs(nodding) + abs(rolling) + abs(rising) + abs(pitch - angles[0])
    if speed == 0 and body["slide"] == 0 and stirring < 1e-5:
        body["resting"] = True
        rates[0] = rates[2] = body["velocity"][2] = 0.0


@kernel
def _floor_under(body: Array, probe: Probe) -> float:
    """The height of a walker's origin when it stands where it is."""
    packet, position = probe[2], body["position"]
    packet[ORIGIN, 0], packet[ORIGIN + 1, 0] = position[0], position[1]
    _ground_heights(probe, 1, position[2] + 1.0)
    return float(position[2] if packet[FAR, 0] == -np.inf else packet[FAR, 0] + body["extent"][2])


@kernel
def _walk(body: Array, probe: Probe, dt: float) -> None:
    """Moves a walker by Unreal's arithmetic, under which it never starts at a step of 1 ms."""
    position, velocity, angles, pace = (
        body["position"],
        body["velocity"],
        body["angles"],
        body["pace"],
    )
    dx, dy = body["direction"][0], body["direction"][1]
    speed = min(math.hypot(velocity[0], velocity[1]) + _WALKER_GAIN * pace * dt, pace)
    if speed * math.hypot(dx, dy) * dt < _LEAST_MOVE_M:
        velocity[0] = velocity[1] = velocity[2] = body["rates"][1] = body["walked"] = 0.0
        body["pose"] = 0
        return
    for axis in range(2):
        # Its position is float32 centimetres, and its velocity whatever move that allows.
        old_cm = np.float32(100 * position[axis])
        new_cm = old_cm + np.float32(100 * speed * body["direction"][axis] * dt)
        position[axis], velocity[axis] = new_cm / 100, (new_cm - old_cm) / 100 / dt
    velocity[2] = (_floor_under(body, probe) - position[2]) / _TYRE_LAG_S
    position[2] += velocity[2] * dt
    error = (math.atan2(dy, dx) - angles[1] + math.pi) % (2 * math.pi) - math.pi
    _advance(angles, body["rates"], (0.0, min(max(error / _WALKER_LAG_S, -6.0), 6.0), 0.0), dt)
    if abs(angles[1]) > math.pi:
        angles[1] -= math.copysign(2 * math.pi, angles[1])
    _stride(body, float(speed * dt))


@kernel
def _stride(body: Array, metres: float) -> None:
    body["walked"] += metres
    body["pose"] = int(body["walked"] / (1.5 * body["extent"][2]) * GAIT_POSES) % GAIT_POSES


@kernel
def _set_on_ground(body: Array, probe: Probe) -> None:
    """Set a body on the ground at once, so that it has nothing to settle."""
    body["dropped"] = False
    if body["kind"] == WALKER:
        body["position"][2] = _floor_under(body, probe)
        body["angles"][0] = body["angles"][2] = 0.0
        return
    for _ in range(2):  # The second pass probes from the same height whatever the drop was.
        z, pitch, roll = _road_under(body, probe)
        body["position"][2], body["angles"][0], body["angles"][2] = z, pitch, roll
        for state in body["tread"], body["support"]:
            state[0], state[1], state[2] = z, pitch, roll
    body["slope"] = body["angles"][0]
    body["velocity"][2] = body["speed"] * math.tan(body["angles"][0])
    body["resting"] = True


@kernel
def step(bodies: Array, probe: Probe, step_s: float) -> None:
    substeps = math.ceil(step_s / _MAX_SUBSTEP_S)
    for row in range(len(bodies)):
        body = bodies[row]
        if body["simulated"]:
            if body["dropped"]:
                _set_on_ground(body, probe)
            for _ in range(substeps):
                if body["kind"] == VEHICLE:
                    _drive(body, probe, step_s / substeps)
                else:
                    _walk(body, probe, step_s / substeps)
        elif body["kind"] == WALKER:  # With physics off, its control still moves its limbs.
            _stride(body, body["pace"] * step_s)
