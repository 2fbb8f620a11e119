"""The pipeline's speed beside plain baselines: a table, and out/bench.json.

python benchmarks/pipeline.py [--only KEY] [--repeats N] [--frames N] [--config SETTINGS.yaml]

Recordings are timed from their first tick, and count only if nothing was lost.
"""

import argparse
import os
import platform
import statistics
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

from measurements import Bench, Figures
from watched import scratch, write_json

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.settings.drive import load_settings
from kitti_carla_ros.simulator.server import embedded_server


class Row(NamedTuple):
    target: float
    frames: int
    repeats: int = 3
    is_delay: bool = False  # lower is better


# Each key is a method of `Bench`.
ROWS = {
    "pipeline_vs_bare": Row(0.7, 200),
    "slow_server_vs_bare": Row(0.95, 20, repeats=1),
    "coarse_vs_fine": Row(5, 20, repeats=1),
    "end_to_end_vs_script": Row(8, 60),
    "convert_vs_script": Row(8, 20),
    "embedded_real_time": Row(0.4, load_settings().frames),
    "lidar_only_real_time": Row(1, 100, repeats=1),
    "sweep_delay_p99_ms": Row(15, 150, repeats=1, is_delay=True),
}


def measure(bench: Bench, key: str, repeats: int, frames: int) -> Figures:
    rounds = []
    for number in range(1, repeats + 1):
        rounds.append(getattr(bench, key)(frames))
        print(f"{key}, round {number} of {repeats}: {rounds[-1]['value']:.3g}", file=sys.stderr)
    medians = {name: statistics.median(row[name] for row in rounds) for name in rounds[0]}
    return medians | {"frames": frames, "rounds": [row["value"] for row in rounds]}


def print_table(results: dict[str, Figures], peak_mb: dict[str, float]) -> None:
    print("\n| key | median | range | target | met | medians of its parts |\n" + "|---" * 6 + "|")
    for key, figures in results.items():
        row, value, rounds = ROWS[key], figures["value"], figures["rounds"]
        met = value < row.target if row.is_delay else value >= row.target
        parts = [
            f"{name} {x:.4g}" for name, x in figures.items() if name not in ("value", "rounds")
        ]
        print(
            f"| {key} | {value:.3g} | {min(rounds):.3g} to {max(rounds):.3g} | {row.target:g} "
            f"| {'yes' if met else 'NO'} | {', '.join(parts)} |"
        )
    print("\nPeak memory, MB: " + ", ".join(f"{name} {mb:.0f}" for name, mb in peak_mb.items()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--only", action="append", choices=ROWS, metavar="KEY", help=f"of {', '.join(ROWS)}")
    add("--repeats", type=int, metavar="N", help="default: 3, or 1 for the slow rows")
    add("--frames", type=int, metavar="N", help="of every run, instead of each row's own")
    add("--config", type=Path, metavar="FILE", help="other sizes of the default rig and traffic")
    add("--no-warm-up", action="store_true", help="skip the run that compiles the kernels")
    add("--out", type=Path, default=Path("out/bench.json"), help="default: out/bench.json")
    args = parser.parse_args()
    began, load = time.monotonic(), os.getloadavg()[0]
    results = {}
    with scratch(args.out.parent) as folder, embedded_server(["--canned"]) as address:
        bench = Bench(folder, str(address), args.config)
        if not args.no_warm_up:
            bench.warm_caches()
        for key in args.only or ROWS:
            repeats = args.repeats or ROWS[key].repeats
            results[key] = measure(bench, key, repeats, args.frames or ROWS[key].frames)
    print_table(results, bench.peak_mb)
    report: dict[str, Any] = {key: figures["value"] for key, figures in results.items()}
    report |= {
        "peak_memory_mb": bench.peak_mb,
        "details": results,
        "machine": {
            "cores": len(os.sched_getaffinity(0)),
            "load_before": load,
            "python": platform.python_version(),
        },
        "seconds": time.monotonic() - began,
        "format_version": 1,
    }
    write_json(args.out, report)


if __name__ == "__main__":
    try:
        main()
    except KittiCarlaError as error:
        sys.exit(f"error: {error}")
