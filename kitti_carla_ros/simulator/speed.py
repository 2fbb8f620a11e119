"""How long a drive takes on a server of a given speed."""

from datetime import timedelta

from kitti_carla_ros.settings.drive import Settings

_SLOW_TICKS_PER_S = 200
_QUICK_TICK_NS = 10_000_000


def drive_time(settings: Settings, ticks_per_s: float) -> timedelta:
    return timedelta(
        seconds=round(settings.frames_expected() * settings.timing.ticks_per_sweep / ticks_per_s)
    )


def slow_server_advice(settings: Settings, ticks_per_s: float) -> str:
    """Advice to take a coarser step. Empty if the server is quick, or the step coarse already."""
    if ticks_per_s >= _SLOW_TICKS_PER_S or settings.timing.tick_ns >= _QUICK_TICK_NS:
        return ""
    return (
        f"The server makes {ticks_per_s:.0f} ticks/s, so {settings.frames_expected()} frames "
        f"take about {drive_time(settings, ticks_per_s)}. With --config quick "
        f"(simulation.step_s: 0.01) it needs {settings.timing.tick_ns / _QUICK_TICK_NS:.0%} of the "
        "ticks, and next to nothing is lost; see docs/carla.md."
    )
