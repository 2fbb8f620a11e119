"""Logouts, pauses and job schedulers."""

import os
import signal
import time

import psutil
import pytest
from drives import COMMAND, manifest_of, scans_in, small, start_recording

ENDLESS = small(frames=5000)
SLOWED = ("--real-time-factor", 0.3)  # so that the drive is not over before the signal


def signal_all(run, number):
    for process in [*run.family(), run.process]:
        process.send_signal(number)


def test_a_drive_under_nohup_survives_the_logout(tmp_path):
    out = tmp_path / "out"
    with start_recording(out, small(frames=20), *SLOWED, command=["nohup", *COMMAND]) as run:
        run.until(lambda: scans_in(out))
        signal_all(run, signal.SIGHUP)
        assert run.wait() == 0, run.output
    assert len(scans_in(out)) == 20


def test_ctrl_z_pauses_every_node_for_longer_than_any_timeout(tmp_path):
    out, settings = tmp_path / "out", small(frames=20, simulation={"timeout_s": 10})
    with start_recording(out, settings, *SLOWED) as run:
        run.until(lambda: scans_in(out))
        nodes = [run.member(f"nodes.{name}") for name in ("bridge", "accumulator", "recorder")]
        os.killpg(run.process.pid, signal.SIGTSTP)
        paused = [*nodes, psutil.Process(run.process.pid)]
        run.until(lambda: all(p.status() == psutil.STATUS_STOPPED for p in paused))
        time.sleep(12)
        os.killpg(run.process.pid, signal.SIGCONT)
        assert run.wait() == 0, run.output
    assert (manifest_of(out)["frames_written"], manifest_of(out)["gaps"]) == (20, [])


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_to_the_whole_job_leaves_a_finished_dataset(tmp_path, number):
    out = tmp_path / "out"
    with start_recording(out, ENDLESS) as run:
        run.until(lambda: scans_in(out))
        signal_all(run, number)
        assert run.wait() == 130 and not run.strays(), run.output
    assert (manifest_of(out)["status"], manifest_of(out)["outcome"]) == ("finished", "interrupted")


def test_a_crash_is_not_recorded_as_the_users_wish(tmp_path):
    out = tmp_path / "out"
    with start_recording(out, ENDLESS) as run:
        run.until(lambda: scans_in(out))
        run.member("nodes.accumulator").kill()
        assert run.wait() not in (0, 130)
    assert manifest_of(out)["outcome"] == "failed"
    assert "accumulator was killed by SIGKILL" in manifest_of(out)["reason"]
