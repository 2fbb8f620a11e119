"""Runs the traffic lights, and tells each vehicle of the trigger box that it is in.

As in CARLA, a junction's phases take turns, each with green, yellow and then red for all.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.embedded.jit import Array, kernel
from kitti_carla_ros.embedded.world.bodies import VEHICLE
from kitti_carla_ros.embedded.world.contacts import first_touched
from kitti_carla_ros.embedded.world.signals import GREEN, LIGHT, LIMIT, RED, STOP, Signal, kerb_m
from kitti_carla_ros.embedded.world.town import Town

FIRST_ID = 2  # The signals are the first actors after the spectator.
_TIMES_S = (2.0, 3.0, 10.0)  # By state.
_STOP_S = 2.0
_WAITING = -1
_PHASE = np.dtype([("times_s", "f8", 3), ("state", "i8"), ("elapsed_s", "f8"), ("next", "i8")])
_SIGNAL = np.dtype(
    [("kind", "i8"), ("phase", "i8"), ("value", "f8"), ("state", "i8"), ("name", "u1", 32)]
)


class SignalControl:
    def __init__(self, signals: list[Signal]) -> None:
        phases = list(dict.fromkeys((s.group, s.phase) for s in signals if s.kind == LIGHT))
        self._groups: dict[str, list[int]] = {}
        for index, (group, _) in enumerate(phases):
            self._groups.setdefault(group, []).append(index)
        self._signals, self.frozen = signals, False
        self._phases = np.zeros(len(phases), _PHASE)
        self._phases["times_s"] = _TIMES_S
        for turns in self._groups.values():
            self._phases["next"][turns] = np.roll(turns, -1)
        self._table = np.zeros(len(signals), _SIGNAL)
        for row, signal in zip(self._table, signals, strict=True):
            row["kind"], row["value"] = signal.kind, signal.value
            row["phase"] = (
                phases.index((signal.group, signal.phase)) if signal.kind == LIGHT else -1
            )
            row["name"] = list(signal.id.encode()[:31].ljust(32, b"\0"))
        self._boxes = np.array([g.box for s in signals for g in s.gates]).reshape(-1, 7)
        self._owners = np.array([n for n, s in enumerate(signals) for _ in s.gates], np.int64)
        self.reset()

    @property
    def states(self) -> Array:
        return self._table["state"].copy()

    def step(self, bodies: Array, records: Array, step_s: float) -> None:
        tables = self._phases, self._table, self._boxes, self._owners
        _step(*tables, bodies, records, step_s, self.frozen)

    def reset(self, light_id: int | None = None) -> None:
        """Starts the cycle of a light's junction again, or of all junctions."""
        groups = self._groups if light_id is None else [self._signals[self._row(light_id)].group]
        for group in groups:
            for turn, phase in enumerate(self._groups[group]):
                _enter(self._phases, self._table, phase, _WAITING if turn else GREEN)

    def freeze(self, frozen: bool) -> None:
        self.frozen = frozen

    def set_state(self, light_id: int, state: int) -> None:
        """Holds until the light's phase next changes."""
        self._table["state"][self._row(light_id)] = state

    def set_time(self, state: int, light_id: int, seconds: float) -> None:
        self._phases["times_s"][self._table["phase"][self._row(light_id)], state] = seconds

    def group_of(self, light_id: int) -> list[int]:
        group = self._signals[self._row(light_id)].group
        lights = enumerate(self._signals, FIRST_ID)
        return [i for i, signal in lights if signal.kind == LIGHT and signal.group == group]

    def _row(self, light_id: int) -> int:
        row = light_id - FIRST_ID
        if not (0 <= row < len(self._signals) and self._signals[row].kind == LIGHT):
            raise KittiCarlaError(f"actor {light_id} is not a traffic light")
        return row


def signal_actors(town: Town) -> Iterator[tuple[str, list[float], list[Any]]]:
    """Each signal's type, pose and box. As in CARLA, the box is only the first lane's."""
    for signal in town.signals:
        (point, yaw), (*middle, length, width, height, _) = signal.place, signal.gates[0].box
        right = complex(-math.sin(yaw), math.cos(yaw))  # CARLA's signals face across the road.
        foot = complex(*point[:2]) + right * kerb_m(signal, town.lanes)
        local = (complex(*middle[:2]) - foot) / right
        box = [[local.real, local.imag, middle[2] - point[2]], [length, width, height], [0, -90, 0]]
        yield signal.type_id, [foot.real, foot.imag, point[2], 0, yaw + math.pi / 2, 0], box


@kernel
def _enter(phases: Array, signals: Array, phase: int, state: int) -> None:
    phases[phase]["state"], phases[phase]["elapsed_s"] = state, 0.0
    for signal in signals:
        if signal["phase"] == phase:
            signal["state"] = RED if state == _WAITING else state


@kernel
def _advance(phases: Array, signals: Array, step_s: float) -> None:
    for phase in phases:
        if phase["state"] != _WAITING:
            phase["elapsed_s"] += step_s
    for index in range(len(phases)):
        state = phases[index]["state"]
        if state != _WAITING and phases[index]["elapsed_s"] > phases[index]["times_s"][state]:
            _enter(phases, signals, index, state - 1)
            if state == RED:
                _enter(phases, signals, phases[index]["next"], GREEN)


@kernel
def _tell(body: Array, signals: Array, number: int, step_s: float) -> None:
    """Sets what a vehicle reports in a signal's box. A limit stays until the next one."""
    body["in_box_s"] = body["in_box_s"] + step_s if number >= 0 else 0.0
    body["light"], body["light_id"] = GREEN, 0
    if number < 0:
        return
    signal = signals[number]
    if signal["kind"] == LIGHT:
        body["light"], body["light_id"] = signal["state"], FIRST_ID + number
    elif signal["kind"] == STOP and body["in_box_s"] < _STOP_S:
        body["light"] = RED
    elif signal["kind"] == LIMIT:
        body["speed_limit_kmh"] = signal["value"]


@kernel
def _step(
    phases: Array,
    signals: Array,
    boxes: Array,
    owners: Array,
    bodies: Array,
    records: Array,
    step_s: float,
    frozen: bool,
) -> None:
    if not frozen:
        _advance(phases, signals, step_s)
    for body in bodies:
        if body["kind"] == VEHICLE:
            box = first_touched(body, boxes)
            _tell(body, signals, owners[box] if box >= 0 else -1, step_s)
    for number in range(len(signals)):
        signal, record = signals[number], records[FIRST_ID - 1 + number]
        for i in range(32):
            record["sign_id"][i] = signal["name"][i]
        if signal["kind"] == LIGHT:
            phase = phases[signal["phase"]]
            for state in range(3):
                record["times_s"][GREEN - state] = phase["times_s"][state]
            record["elapsed_s"], record["frozen"] = phase["elapsed_s"], frozen
            record["light_state"] = signal["state"]
