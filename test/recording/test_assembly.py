import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kitti_carla_ros.core.sample import Gap
from kitti_carla_ros.core.sweep import SLICE_POINT, deskew
from kitti_carla_ros.core.timing import START_NS, Timing
from kitti_carla_ros.recorded.assembly import Assembler
from kitti_carla_ros.recorded.records import FrameRecord

STEP_NS, SLICES, SWEEPS = 20_000_000, 5, 6
TIMING = Timing(SLICES * STEP_NS, STEP_NS, STEP_NS, 1)
STREAMS = ("slice", "pose", "record", "image")
MESSAGES = [
    (stream, tick)
    for tick in range(SLICES * SWEEPS)
    for stream in STREAMS[: 4 if tick % SLICES == 2 else 2]
]


def deliver(assembler, stream, tick):
    """The ego drives along x at 10 m/s, and sees one point that stands at x = 50."""
    stamp_ns, x = START_NS + tick * STEP_NS, tick * 0.2
    if stream == "slice":
        points = np.zeros(1, SLICE_POINT)
        points["x"], points["instance"] = 50 - x, tick
        assembler.add_slice("top", stamp_ns, points)
    elif stream == "pose":
        assembler.add_motion(stamp_ns, (x, 0, 0, 0, 0, 0, 1, 10, 0, 0, 0, 0, 0))
    elif stream == "image":
        assembler.add_taken("left", stamp_ns, np.full((1, 1), tick))
    else:
        assembler.add_record(
            FrameRecord(
                sweep=tick // SLICES,
                camera_ns=stamp_ns,
                image_stamps_ns={"left": stamp_ns},
                missing=[],
                seam_deg=0,
                objects=[],
            )
        )


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(
    lost=st.sets(st.sampled_from(MESSAGES), max_size=4),
    doubled=st.lists(st.sampled_from(MESSAGES), max_size=10),
    seed=st.integers(0, 1000),
)
def test_lost_doubled_and_reordered_messages(lost, doubled, seed):
    random = np.random.default_rng(seed)
    arriving = [message for message in MESSAGES + doubled if message not in lost]
    arriving.sort(key=lambda message: message[1] + random.uniform(0, SLICES))
    assembler, frames = Assembler(TIMING, {"top": TIMING}, with_images=True), []
    for message in arriving:
        deliver(assembler, *message)
        frames += assembler.ready()
    frames += assembler.finish(SWEEPS)
    assert len(frames) == SWEEPS
    for sweep, frame in enumerate(frames):
        ticks = range(sweep * SLICES, (sweep + 1) * SLICES)
        assert frame.stamp_ns == START_NS + ticks[2] * STEP_NS
        assert isinstance(frame, Gap) == any(tick in ticks for _, tick in lost)
        if not isinstance(frame, Gap):
            assert frame.sweeps["top"].instances.tolist() == list(ticks)
            assert frame.images["left"].item() == ticks[2]
            points = deskew(frame.sweeps["top"], frame.trajectory, np.eye(4), frame.stamp_ns)
            assert points[:, 0] == pytest.approx(50 - ticks[2] * 0.2, abs=1e-5)


def test_a_lost_slice_is_named_before_the_bridges_window_runs_out():
    assembler = Assembler(TIMING, {"top": TIMING}, with_images=True)
    for message in MESSAGES:
        if message != ("slice", 3) and message[1] < 3 * SLICES:
            deliver(assembler, *message)
    gap, *whole = assembler.ready()
    assert gap.reason == "4 of 5 slices of top arrived" and len(whole) == 2
