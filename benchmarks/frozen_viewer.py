"""What a frozen or killed viewer costs a recording.

python benchmarks/frozen_viewer.py [--frames N] [--rounds N] [--config FILE]

The viewer subscribes reliably to TF, slices and both images, and is stopped in mid-drive.
It costs time only until the bridge leaves it behind, so the share falls as the drive grows.
"""

import argparse
import json
import signal
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from kitti_carla_ros.core.child import start_child
from kitti_carla_ros.core.errors import KittiCarlaError

FATES = {"no viewer": None, "frozen": signal.SIGSTOP, "killed": signal.SIGKILL}
_TIMED_FROM = 8  # the frame by which the viewer has met its fate


def view(fate: signal.Signals) -> None:
    """With the middleware's default settings, as RViz. It signals itself on its third image.

    If it is thawed, it ends once every topic has brought more than its queue could have held.
    """
    import kitti_carla_ros.nodes  # noqa: F401  (puts the ROS packages on the path)

    # isort: split
    import rclpy
    from sensor_msgs.msg import Image, PointCloud2
    from tf2_msgs.msg import TFMessage

    wanted = {
        "/tf": (TFMessage, 100),
        "/kitti/velodyne/slices": (PointCloud2, 100),
        "/kitti/camera/left/image_raw": (Image, 5),
        "/kitti/camera/right/image_raw": (Image, 5),
    }
    rclpy.init()
    node, counts = rclpy.create_node(f"viewer_{fate.name}"), dict.fromkeys(wanted, 0)
    for topic, (msgtype, depth) in wanted.items():

        def count(_: bytes, topic: str = topic) -> None:
            counts[topic] += 1

        node.create_subscription(msgtype, topic, count, depth, raw=True)
    while min(counts.values()) < 3:
        rclpy.spin_once(node)
    print("struck", flush=True)
    signal.raise_signal(fate)
    counts.update(dict.fromkeys(wanted, 0))
    while any(counts[topic] <= 2 * depth for topic, (_, depth) in wanted.items()):
        rclpy.spin_once(node)


@contextmanager
def viewer(fate: signal.Signals) -> "Iterator[subprocess.Popen[bytes]]":
    command = [sys.executable, __file__, "--view", fate.name]
    with start_child(command, signal.SIGKILL, stdout=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.kill()


def was_struck(process: "subprocess.Popen[bytes]") -> bool:
    process.kill()
    return b"struck" in process.communicate()[0]


def frames_per_second(fate: signal.Signals | None, flags: list[str]) -> float:
    with ExitStack() as cleanup:
        out = Path(cleanup.enter_context(tempfile.TemporaryDirectory()), "drive")
        victim = cleanup.enter_context(viewer(fate)) if fate else None
        command = [sys.executable, "-m", "kitti_carla_ros", "record", "--out", str(out), *flags]
        subprocess.run(command, check=True, stdout=sys.stderr)
        if victim and not was_struck(victim):
            raise KittiCarlaError("the viewer never got all its topics, so the run does not count.")
        if gaps := json.loads((out / "manifest.json").read_text())["gaps"]:
            raise KittiCarlaError(f"the recording lost data: {gaps}")
        scans = sorted(out.glob("odometry/sequences/*/velodyne/*.bin"))[_TIMED_FROM:]
        return (len(scans) - 1) / (scans[-1].stat().st_mtime - scans[0].stat().st_mtime)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--frames", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--config", metavar="FILE", default="")
    parser.add_argument("--carla", default="embedded", metavar="embedded|HOST:PORT")
    parser.add_argument("--view", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.view:
        return view(signal.Signals[args.view])
    if args.frames < 2 * _TIMED_FROM:
        parser.error(f"--frames must be at least {2 * _TIMED_FROM}")
    flags = ["--carla", args.carla, "--frames", str(args.frames), "--config", args.config]
    rates: dict[str, list[float]] = {name: [] for name in FATES}
    for _ in range(args.rounds):
        for name, fate in FATES.items():
            rates[name].append(frames_per_second(fate, flags))
    alone = statistics.median(rates["no viewer"])
    for name, found in rates.items():
        rate, each = statistics.median(found), " ".join(f"{rate:.2f}" for rate in found)
        lost_s = (args.frames - _TIMED_FROM - 1) * (1 / rate - 1 / alone)
        print(f"{name:10} {each} frames/s; costs {1 - rate / alone:.1%}, {lost_s:.1f} s in all")
    return None


if __name__ == "__main__":
    main()
