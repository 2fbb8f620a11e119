"""The drive train, the signals and the collision sensor, against what is known of CARLA's."""

import itertools

import carla
import numpy as np
import pytest
from embedded_stage import Stage, at

GREEN = carla.TrafficLightState.Green


def speeds(stage, vehicle, control, seconds, step=0.01):
    vehicle.apply_control(control)
    return np.array(
        [(stage.tick(), vehicle.get_velocity().length())[1] for _ in range(round(seconds / step))]
    )


def test_the_tesla_leaves_neutral_late_and_with_a_jolt_unless_put_in_gear(embedded_port):
    with Stage(embedded_port, step=0.01) as stage:
        free = speeds(stage, stage.ego(3), carla.VehicleControl(0.15), 4)
        # A third party measured 3.6 s on a real server.
        assert (free > 0).argmax() * 0.01 == pytest.approx(3.6, abs=0.15)
        assert np.diff(free).max() / 0.01 > 20
        in_gear = carla.VehicleControl(0.15, manual_gear_shift=True, gear=1)
        geared = speeds(stage, stage.ego(7), in_gear, 1)
        assert geared[10] > 0 and np.diff(geared).max() / 0.01 < 1.2


def test_the_teslas_brakes_are_weak_and_its_engine_drags(embedded_port):
    with Stage(embedded_port, step=0.01) as stage:
        ego, forward = stage.ego(3), stage.spawn_points[3].get_forward_vector()
        stage.tick()
        physics = ego.get_physics_control()
        front, _, rear, _ = physics.wheels
        assert (physics.mass, front.max_brake_torque, front.radius) == (1845, 700, 37)
        assert front.position.distance(rear.position) == pytest.approx(292, abs=1)
        ego.set_target_velocity(forward * 10)
        braked = speeds(stage, ego, carla.VehicleControl(brake=1), 1)
        assert (braked[50] - braked[60]) / 0.1 == pytest.approx(4.1, abs=0.1)
        speeds(stage, ego, carla.VehicleControl(0.8), 2)
        coasting = speeds(stage, ego, carla.VehicleControl(), 1)
        assert 0.3 < np.log(coasting[50] / coasting[99]) / 0.49 < 0.5


def test_a_car_with_a_gearbox_shifts_up_through_neutral(embedded_port):
    with Stage(embedded_port, "embedded-highway") as stage:
        car = stage.spawn("vehicle.audi.tt", stage.spawn_points[6])
        car.apply_control(carla.VehicleControl(1))
        gears = [(stage.tick(), car.get_control().gear)[1] for _ in range(130)]
        assert [gear for gear, _ in itertools.groupby(gears)][:4] == [0, 1, 0, 2]


def test_approaches_take_turns_and_a_light_is_reported_only_in_its_box(embedded_port, data_dir):
    opendrive = (data_dir / "towns/with-signals/Town10HD.xodr").read_text()
    with Stage(embedded_port, opendrive=opendrive, step=0.1) as stage:
        stage.tick()
        actors = stage.world.get_actors()
        assert (len(actors.filter("traffic.stop")), len(actors.filter("traffic.yield"))) == (3, 1)
        lights = actors.filter("traffic.traffic_light")
        light = next(one for one in lights if len(one.get_group_traffic_lights()) == 3)
        group = light.get_group_traffic_lights()
        green = np.array([(stage.tick(), [g.state == GREEN for g in group])[1] for _ in range(453)])
        assert green.sum(axis=1).max() == 1
        assert green.sum(axis=0) / 10 == pytest.approx([10] * 3, abs=0.2)
        light.freeze(True)
        light.set_state(carla.TrafficLightState.Red)
        (line,) = light.get_stop_waypoints()
        assert light.get_opendrive_id() in {mark.id for mark in line.get_landmarks(10)}
        ego, told = stage.ego(), []
        for metres in -4.0, -3.8, 3.8, 4.0:  # half the box and half the car are 3.9 m
            place = line.transform.transform(carla.Location(metres))
            ego.set_transform(carla.Transform(place, line.transform.rotation))
            stage.tick()
            told.append(str(ego.get_traffic_light_state()))
        assert told == ["Green", "Red", "Red", "Green"]


def test_a_contact_is_reported_on_every_tick_that_it_lasts(embedded_port):
    with Stage(embedded_port) as stage:
        ego, other = stage.ego(), stage.spawn("vehicle.audi.a2", stage.ahead(8))
        event = stage.listen("other.collision", at(), ego)
        stage.tick()
        other.set_transform(stage.ahead(4))
        frames = [stage.tick(), stage.tick()]
        events = [event(), event()]
        assert [(e.frame, e.other_actor.id) for e in events] == [(f, other.id) for f in frames]
