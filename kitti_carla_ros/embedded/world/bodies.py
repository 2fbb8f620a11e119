"""The table of actors that the kernels work on, and its form in the world-state stream."""

import math

import numpy as np

from kitti_carla_ros.embedded.jit import Array, allocating_kernel, kernel
from kitti_carla_ros.embedded.world.people import GAIT_POSES

OTHER, VEHICLE, WALKER = 0, 1, 2
# In a vehicle's own axes. As in CARLA, the reported velocity is this point's, not the origin's.
CENTRE_OF_MASS = (0.45, 0.0, 0.35)

# Angles are pitch, yaw and roll, in radians.
BODY = np.dtype(
    [
        ("id", "i8"),
        ("kind", "i8"),
        ("position", "f8", 3),
        ("angles", "f8", 3),
        ("velocity", "f8", 3),
        ("rates", "f8", 3),
        ("parent", "i8"),  # A row of this table, or -1.
        ("mount", "f8", 6),  # Position and angles on the parent.
        ("centre_z", "f8"),
        ("extent", "f8", 3),
        ("colour", "f8", 3),
        ("scenes", "i8", GAIT_POSES),  # Embree's handle for each pose; 0 where rays pass through.
        ("pose", "i8"),
        ("simulated", "?"),
        ("dropped", "?"),  # Put somewhere new, and not yet set on the ground.
        ("cruising", "?"),
        ("resting", "?"),
        ("two_wheeler", "?"),
        # The controls as they were sent.
        ("throttle", "f8"),
        ("steer", "f8"),
        ("brake", "f8"),
        ("hand_brake", "?"),
        ("reverse", "?"),
        ("manual", "?"),
        # The drive train's figures.
        ("mass", "f8"),
        ("inertia", "f8"),
        ("torques", "f8", 3),
        ("top_omega", "f8"),
        ("leverage", "f8", 7),  # The engine's radians for each metre, by gear from reverse.
        ("top_gear", "i8"),
        ("shift_s", "f8"),
        ("full_braking", "f8"),
        ("wheelbase", "f8"),
        ("track", "f8"),
        # Its state.
        ("throttle_now", "f8"),
        ("steer_now", "f8"),
        ("brake_now", "f8"),
        ("braking", "f8"),
        ("omega", "f8"),
        ("gear", "i8"),
        ("next_gear", "i8"),
        ("since_shift_s", "f8"),
        ("column_angle", "f8"),
        ("wheel_angle", "f8"),
        ("speed", "f8"),
        ("slide", "f8"),  # Sideways speed, which only a target velocity causes.
        ("slope", "f8"),
        ("tread", "f8", 3),  # Height, pitch and roll for the springs' feet, smoothed once.
        ("support", "f8", 3),  # The same, smoothed twice.
        ("direction", "f8", 3),
        ("pace", "f8"),
        ("walked", "f8"),
        ("in_box_s", "f8"),  # How long it has been in a trigger box.
        ("light", "i8"),
        ("light_id", "i8"),
        ("speed_limit_kmh", "f8"),
    ],
    align=True,
)

_RECORD_FIELDS = [
    ("id", "<u4", 0),
    ("state", "u1", 4),
    ("pose", "(6,)<f4", 5),
    ("velocity", "(3,)<f4", 29),
    ("spin_deg", "(3,)<f4", 41),
    ("acceleration", "(3,)<f4", 53),
    ("control", "(3,)<f4", 65),
    ("pace", "<f4", 77),  # A walker's, in the bytes of a vehicle's next two fields.
    ("hand_brake", "u1", 77),
    ("reverse", "u1", 78),
    ("manual", "u1", 79),
    ("gear", "<i4", 80),
    ("speed_limit_kmh", "<f4", 84),
    ("light", "u1", 88),
    ("at_light", "u1", 89),
    ("light_id", "<u4", 90),
    # A signal's.
    ("sign_id", "(32,)u1", 65),
    ("times_s", "(3,)<f4", 97),  # Of green, yellow and red.
    ("elapsed_s", "<f4", 109),
    ("frozen", "u1", 117),
    ("light_state", "u1", 118),
]
_NAMES, _FORMATS, _OFFSETS = zip(*_RECORD_FIELDS, strict=True)
RECORD = np.dtype({"names": _NAMES, "formats": _FORMATS, "offsets": _OFFSETS, "itemsize": 119})


@allocating_kernel
def rotation(pitch: float, yaw: float, roll: float) -> Array:
    """Unreal's rotation: positive pitch lifts the nose, positive roll lowers the right side."""
    cp, sp = math.cos(pitch), math.sin(pitch)
    cy, sy = math.cos(yaw), math.sin(yaw)
    cr, sr = math.cos(roll), math.sin(roll)
    r = np.empty((3, 3))
    r[0, 0], r[0, 1], r[0, 2] = cp * cy, cy * sp * sr - sy * cr, -cy * sp * cr - sy * sr
    r[1, 0], r[1, 1], r[1, 2] = cp * sy, sy * sp * sr + cy * cr, -sy * sp * cr + cy * sr
    r[2, 0], r[2, 1], r[2, 2] = sp, -cp * sr, cp * cr
    return r


@kernel
def apply(r: Array, x: float, y: float, z: float) -> tuple[float, float, float]:
    return (
        r[0, 0] * x + r[0, 1] * y + r[0, 2] * z,
        r[1, 0] * x + r[1, 1] * y + r[1, 2] * z,
        r[2, 0] * x + r[2, 1] * y + r[2, 2] * z,
    )


@kernel
def unapply(r: Array, x: float, y: float, z: float) -> tuple[float, float, float]:
    return (
        r[0, 0] * x + r[1, 0] * y + r[2, 0] * z,
        r[0, 1] * x + r[1, 1] * y + r[2, 1] * z,
        r[0, 2] * x + r[1, 2] * y + r[2, 2] * z,
    )


@allocating_kernel
def _follow(body: Array, parent: Array) -> None:
    angles, mount = parent["angles"], body["mount"]
    outer, inner = rotation(angles[0], angles[1], angles[2]), rotation(mount[3], mount[4], mount[5])
    offset = apply(outer, mount[0], mount[1], mount[2])
    for axis in range(3):
        body["position"][axis] = parent["position"][axis] + offset[axis]
    forward = apply(outer, inner[0, 0], inner[1, 0], inner[2, 0])
    right = apply(outer, inner[0, 1], inner[1, 1], inner[2, 1])
    up = apply(outer, inner[0, 2], inner[1, 2], inner[2, 2])
    level = math.hypot(forward[0], forward[1])
    body["angles"][0] = math.atan2(forward[2], level)
    if level > 1e-6:
        body["angles"][1] = math.atan2(forward[1], forward[0])
        body["angles"][2] = math.atan2(-right[2], up[2])
    else:  # Looking straight up or down, where yaw and roll are one.
        body["angles"][1] = math.atan2(-right[0], right[1])
        body["angles"][2] = 0.0


@allocating_kernel
def report(bodies: Array, records: Array, step_s: float) -> None:
    """Carry attached actors along, then write every actor's record."""
    for row in range(len(bodies)):
        body, record = bodies[row], records[row]
        if body["parent"] >= 0:
            _follow(body, bodies[body["parent"]])
        elif body["resting"] and body["kind"] == OTHER and record["state"]:
            continue  # A signal, which never moves.
        record["id"], record["state"] = body["id"], 1
        # The world-frame vector w for which dR/dt = w x R.
        pitch, yaw, rates = body["angles"][0], body["angles"][1], body["rates"]
        cy, sy, level_roll = math.cos(yaw), math.sin(yaw), rates[2] * math.cos(pitch)
        wx, wy = rates[0] * sy - level_roll * cy, -rates[0] * cy - level_roll * sy
        wz = rates[1] - rates[2] * math.sin(pitch)
        x = y = z = 0.0
        if body["kind"] == VEHICLE and not body["resting"]:
            x, y, z = apply(rotation(pitch, yaw, body["angles"][2]), *CENTRE_OF_MASS)
        spin, swing = (wx, wy, wz), (wy * z - wz * y, wz * x - wx * z, wx * y - wy * x)
        for axis in range(3):
            record["pose"][axis] = body["position"][axis]
            record["pose"][3 + axis] = math.degrees(body["angles"][axis])
            record["spin_deg"][axis] = math.degrees(spin[axis])
            speed = np.float32(body["velocity"][axis] + swing[axis])
            record["acceleration"][axis] = (speed - record["velocity"][axis]) / step_s
            record["velocity"][axis] = speed
        if body["kind"] == VEHICLE:
            control = record["control"]
            control[0], control[1], control[2] = body["throttle"], body["steer"], body["brake"]
            record["hand_brake"], record["reverse"] = body["hand_brake"], body["reverse"]
            record["speed_limit_kmh"] = body["speed_limit_kmh"]
            record["manual"], record["gear"] = body["manual"], body["gear"]
            record["light"], record["light_id"] = body["light"], body["light_id"]
            record["at_light"] = body["light_id"] != 0
        elif body["kind"] == WALKER:
            for axis in range(3):
                record["control"][axis] = body["direction"][axis]
            record["pace"] = body["pace"]


@kernel
def place(bodies: Array, row: int, pose: Array) -> None:
    """Puts a body at a position and angles. A vehicle keeps its speed."""
    body = bodies[row]
    for axis in range(3):
        body["position"][axis], body["angles"][axis] = pose[axis], pose[3 + axis]
        body["mount"][axis], body["mount"][3 + axis] = pose[axis], pose[3 + axis]
        body["rates"][axis] = 0
    body["dropped"] = True
    if body["kind"] == VEHICLE:
        velocity, speed, yaw = body["velocity"], body["speed"], pose[4]
        velocity[0], velocity[1], velocity[2] = speed * math.cos(yaw), speed * math.sin(yaw), 0
