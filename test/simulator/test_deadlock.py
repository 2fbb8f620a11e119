"""The real deadlock is too rare to wait for, so here a tick is made to lose its signal."""

import threading

from drives import server
from staging import stage

from kitti_carla_ros.simulator import ticker
from kitti_carla_ros.simulator.ticker import wake_traffic_manager


def test_a_traffic_manager_that_missed_its_signal_takes_the_step(monkeypatch, caplog):
    woken = threading.Event()
    monkeypatch.setattr(ticker, "_ASLEEP_S", 0.5)
    monkeypatch.setattr(
        ticker, "wake_traffic_manager", lambda port: (wake_traffic_manager(port), woken.set())
    )
    drive = {"ego": {"speed_kmh": 20, "obey_lights": False}, "cameras": {"enabled": False}}
    with server() as address, stage(address, **drive) as staged:
        session, ego = staged.session, staged.drive.scene.ego

        def tick_without_signal(world):
            frame = world.get_snapshot().frame + 1
            session.client.apply_batch([], True)
            assert woken.wait(30)
            return frame

        with monkeypatch.context() as patch:
            patch.setattr(type(session.world), "tick", tick_without_signal)
            # Only a step of the Traffic Manager can press the pedal.
            while not woken.is_set():
                assert ego.get_control().throttle == 0
                next(staged.slices)
            assert any(next(staged.slices) and ego.get_control().throttle > 0 for _ in range(200))
    assert "is being woken" in caplog.text
