"""Real campaigns, on real Ray."""

import os
import re
import shutil
import sys
import tempfile
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest
from drives import (
    PATIENCE_S,
    Run,
    kitti_digests,
    manifest_of,
    of_process,
    server,
    small,
    write_settings,
)

from kitti_carla_ros.cli.main import main

pytestmark = pytest.mark.timeout(900)

SETTINGS = small(frames=6, vehicles=20, layouts="all", object_stride=2)
del SETTINGS["carla"]
CAMPAIGN = {
    "towns": ["embedded-suburb"],
    "seeds": [0, 1, 2],
    "spawn_points": {"embedded-suburb": [0, 5, 9]},
    "cpus_per_drive": 1,
    "settings": SETTINGS,
}


@pytest.fixture(scope="module")
def env():
    """Ray keeps a token in the home folder, and its sockets need short paths."""
    with tempfile.TemporaryDirectory() as folder:
        yield {"HOME": folder, "RAY_TMPDIR": folder, "RAY_AUTH_MODE": "token"}


def generate(out, campaign, env, *flags):
    file = write_settings(out.with_suffix(".yaml"), campaign)
    return Run(out.with_suffix(".log"), "generate", file, "--out", out, *flags, env=env)


def done_in(out):
    return sorted(out.glob(".drives/done_*"))


def attempts(out, drive):
    return (out / f"logs/{drive}.log").read_text().count("--- drive")


def data_digests(out):
    return {name: d for name, d in kitti_digests(out).items() if not name.startswith("logs/")}


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory, env):
    """The dataset, and the command lines and listening addresses of Ray's processes meanwhile."""
    out = tmp_path_factory.mktemp("campaign") / "my data"
    with generate(out, CAMPAIGN, env) as run:
        run.until(lambda: any(out.glob(".drives/attempt_*/out/bag")), PATIENCE_S)
        drives = drive_processes(run)
        assert {drive.nice() for drive in drives} == {psutil.Process().nice()}
        libraries = [m.path for drive in drives for m in of_process(drive.memory_maps) or ()]
        assert any("libcarla" in path for path in libraries)
        assert not [path for path in libraries if "librcl" in path or "libfastrtps" in path]
        commands, listening = [], set()
        for process in [psutil.Process(run.process.pid), *run.family()]:
            with suppress(psutil.Error):
                commands.append(" ".join(process.cmdline()))
                # A drive's Traffic Manager is bound to the loopback device, not to its address.
                if "kitti_carla_ros.pipeline.direct" not in commands[-1]:
                    connections = process.net_connections("tcp")
                    listening |= {c.laddr.ip for c in connections if c.status == "LISTEN"}
        assert run.wait(PATIENCE_S) == 0, run.output
        assert "NOT FROM CARLA" in run.output.splitlines()[-1]
        assert not run.strays()
    return out, commands, listening


def test_our_own_ray_stays_on_loopback_and_has_no_api_server(undisturbed):
    _, commands, listening = undisturbed
    assert any("raylet" in command for command in commands)
    assert not any("dashboard/dashboard.py" in command for command in commands)
    assert listening and listening <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}


def test_the_drives_become_one_dataset_that_passes_check(undisturbed, tmp_path):
    out, manifest = undisturbed[0], manifest_of(undisturbed[0])
    assert main(["check", str(out), "--report", str(tmp_path / "report.html")]) == 0
    assert not (out / ".drives").exists() and not (out / "bags").exists()
    assert manifest["frames_written"] == 18
    assert manifest["splits"] == {"train": [0, 1], "val": [2]}
    assert (out / "tracking/training/evaluate_tracking.seqmap.training").read_text() == "".join(
        f"000{sequence} empty 000000 000006\n" for sequence in range(3)
    )
    scans = sorted(out.glob("object/training/velodyne/*"))
    assert [scan.stem for scan in scans] == [f"{sample:06d}" for sample in range(9)]
    assert len({scan.read_bytes() for scan in scans}) == 9
    for sample, scan in enumerate(scans):
        sequence, frame = sample // 3, sample % 3 * 2
        twin = out / f"odometry/sequences/0{sequence}/velodyne/00000{frame}.bin"
        assert scan.read_bytes() == twin.read_bytes() and not scan.samefile(twin)


def test_splits_and_class_totals_are_those_of_the_label_files(undisturbed):
    folder, totals = undisturbed[0] / "object", manifest_of(undisturbed[0])["class_totals"]
    for split, samples in (("train", range(6)), ("val", range(6, 9))):
        types = {
            f"{n:06d}": re.findall(r"^(?!DontCare)\w+", path.read_text(), re.MULTILINE)
            for n in samples
            for path in [folder / f"training/label_2/{n:06d}.txt"]
        }
        listed = (folder / f"ImageSets/{split}.txt").read_text().split()
        assert listed and listed == [name for name, found in types.items() if found]
        assert totals[split] == Counter(kind for found in types.values() for kind in found)
    assert totals["all"] == Counter(totals["train"]) + Counter(totals["val"])


def test_a_finished_dataset_is_neither_redone_nor_changed(undisturbed, tmp_path, capsys):
    out = undisturbed[0]
    before = {path: path.stat().st_mtime_ns for path in out.glob("*/**/*")}
    for campaign, status in ((CAMPAIGN | {"retries": 0}, 0), (CAMPAIGN | {"seeds": [0, 1]}, 1)):
        file = write_settings(tmp_path / "c.yaml", campaign)
        assert main(["generate", str(file), "--out", str(out)]) == status
    assert "another campaign's finished dataset" in capsys.readouterr().err
    assert before == {path: path.stat().st_mtime_ns for path in out.glob("*/**/*")}


def drive_processes(cluster, having="."):
    """The drives' processes whose attempt's folder holds that path."""
    found = []
    for process in cluster.family():
        with suppress(psutil.Error):
            words = process.cmdline()
            if (
                "kitti_carla_ros.pipeline.direct" in words
                and (Path(words[-1]).parent / having).exists()
            ):
                found.append(process)
    return found


def raylets_at_work(cluster):
    """A drive is the child of a worker, which is the child of a node's raylet."""
    lines = [of_process(drive.parents) or [] for drive in drive_processes(cluster)]
    return {parents[1].pid for parents in lines if len(parents) > 1}


def test_two_nodes_survive_a_killed_driver_and_a_killed_worker(undisturbed, tmp_path, env):
    out, script = tmp_path / "out", Path(__file__).with_name("two_node_ray.py")
    with Run(tmp_path / "ray.log", script, env=env, command=[sys.executable]) as cluster:
        cluster.until(lambda: "cluster at" in cluster.output, PATIENCE_S)
        address = re.search(r"cluster at (127\.0\.0\.1:\d+)", cluster.output)[1]

        with generate(out, CAMPAIGN, env, "--address", address) as driver:
            driver.until(lambda: len(raylets_at_work(cluster)) == 2)
            driver.until(lambda: done_in(out), PATIENCE_S)
            driver.process.kill()
        kept = [folder.name.split("_")[1] for folder in done_in(out)]
        assert len(kept) < 3 and manifest_of(out)["status"] == "unfinished"
        assert main(["check", str(out), "--report", str(tmp_path / "report.html")]) == 1
        orphans = cluster.family()

        with generate(out, CAMPAIGN, env, "--address", address) as driver:
            writing = []
            driver.until(
                lambda: (
                    writing.extend(set(drive_processes(cluster, "out/bag")) - set(orphans))
                    or writing
                ),
                PATIENCE_S,
            )
            writing[0].parent().kill()
            assert driver.wait(PATIENCE_S) == 0, driver.output
            assert re.search(r"Will retry drive .*its worker died", driver.output)
        ours = []
        for process in cluster.family():
            with suppress(psutil.Error):
                ours += [process] * any(w.startswith("kitti_carla_ros") for w in process.cmdline())
        assert not ours
    assert all(attempts(out, drive) == 1 for drive in kept)
    assert data_digests(out) == data_digests(undisturbed[0])
    assert manifest_of(out) == manifest_of(undisturbed[0])
    assert set(os.listdir(out)) == set(os.listdir(undisturbed[0]))


def test_listed_servers_a_failing_drive_and_an_interrupted_merge(
    undisturbed, tmp_path, env, capsys
):
    out = tmp_path / "out"
    with server() as alive, ExitStack() as doomed:
        campaign = CAMPAIGN | {
            "servers": [lost := doomed.enter_context(server()), alive],
            "seeds": [0, 1],
            "spawn_points": {"embedded-suburb": [0, 9999]},
            "retries": 0,
            "keep_bags": True,
            "settings": SETTINGS | {"simulation": SETTINGS["simulation"] | {"timeout_s": 15}},
        }
        with generate(out, campaign, env) as run:
            run.until((out / "manifest.json").exists)  # both have passed their first test
            doomed.close()
            assert run.wait(PATIENCE_S) == 1
    assert f"Going on without the server {lost}: it has not answered" in run.output
    assert re.search(r"1 drive\(s\) are missing.*\n.*drive 01.*no spawn point 9999", run.output)
    assert len(done_in(out)) == 1 and manifest_of(out)["status"] == "unfinished"

    def rerun(**changes):
        file = write_settings(tmp_path / "c.yaml", campaign | changes)
        return main(["generate", str(file), "--out", str(out)])

    assert rerun(seeds=[5]) == 1
    assert "drive 00 in" in capsys.readouterr().err
    (obstacle := out / "tracking/training/calib/0000.txt").parent.mkdir(parents=True)
    obstacle.write_text("the user's")
    assert rerun(seeds=[0]) == 1
    assert obstacle.read_text() == "the user's" and manifest_of(out)["status"] == "unfinished"
    shutil.move(obstacle, tmp_path)
    assert rerun(seeds=[0]) == 0
    assert attempts(out, "00") == 1
    assert main(["convert", str(out / "bags/00"), "--dry-run"]) == 0
    sequence = {n: d for n, d in data_digests(undisturbed[0]).items() if "sequences/00" in n}
    assert sequence and sequence.items() <= data_digests(out).items()
