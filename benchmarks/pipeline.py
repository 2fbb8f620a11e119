"""The pipeline's speed beside plain baselines: a table, and out/bench.json.

python benchmarks/pipeline.py [--against COMMIT] [--only KEY] [--repeats N] [--frames N]

Recordings are timed from their first tick, and count only if nothing was lost.
"""

import argparse
import itertools
import os
import platform
import statistics
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

from measurements import Bench, Figures
from watched import checked_out, scratch, write_json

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
    "quick_vs_bare": Row(0.92, load_settings().frames),
    "slow_server_vs_bare": Row(0.95, 20, repeats=1),
    "coarse_vs_fine": Row(5, 20, repeats=1),
    "pipeline_vs_bare": Row(0.55, 200),
    "end_to_end_vs_script": Row(6.5, 60),
    "convert_vs_script": Row(8, 20),
    "embedded_real_time": Row(0.4, load_settings().frames),
    "lidar_only_real_time": Row(1, 100, repeats=1),
    "sweep_delay_p99_ms": Row(15, 150, repeats=1, is_delay=True),
}
TODAY = "working tree"


def measure(benches: dict[str, Bench], key: str, repeats: int, frames: int) -> dict[str, Figures]:
    """The benches take turns, so that a change in the machine's speed meets all alike."""
    rounds: dict[str, list[Figures]] = {name: [] for name in benches}
    for number, name in itertools.product(range(1, repeats + 1), benches):
        rounds[name].append(figures := getattr(benches[name], key)(frames))
        print(f"{key}, {name}, {number} of {repeats}: {figures['value']:.3g}", file=sys.stderr)
    return {
        name: {part: statistics.median(row[part] for row in rows) for part in rows[0]}
        | {"frames": frames, "rounds": [row["value"] for row in rows]}
        for name, rows in rounds.items()
    }


def print_table(results: dict[str, dict[str, Figures]], benches: dict[str, Bench]) -> None:
    print("\n| key | median | range | target | met | medians of its parts |\n" + "|---" * 6 + "|")
    for key, name in itertools.product(results, benches):
        row, figures = ROWS[key], results[key][name]
        value, rounds = figures["value"], figures["rounds"]
        met = value < row.target if row.is_delay else value >= row.target
        parts = [
            f"{part} {x:.4g}" for part, x in figures.items() if part not in ("value", "rounds")
        ]
        print(
            f"| {key if name == TODAY else f'... at {name}'} | {value:.3g} "
            f"| {min(rounds):.3g} to {max(rounds):.3g} | {row.target:g} "
            f"| {'yes' if met else 'NO'} | {', '.join(parts)} |"
        )
    for name, bench in benches.items():
        peaks = ", ".join(f"{process} {mb:.0f}" for process, mb in bench.peak_mb.items())
        print(f"\nPeak memory in MB, {name}: {peaks}")


def report_of(name: str, results: dict[str, dict[str, Figures]], bench: Bench) -> dict[str, Any]:
    details = {key: figures[name] for key, figures in results.items()}
    values = {key: figures["value"] for key, figures in details.items()}
    return values | {"peak_memory_mb": bench.peak_mb, "details": details}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--only", action="append", choices=ROWS, metavar="KEY", help=f"of {', '.join(ROWS)}")
    add("--against", metavar="COMMIT", help="also measure that commit, in turn with this tree")
    add("--repeats", type=int, metavar="N", help="default: 3, or 1 for the slow rows")
    add("--frames", type=int, metavar="N", help="of every run, instead of each row's own")
    add("--config", type=Path, metavar="FILE", help="other sizes of the default rig and traffic")
    add("--no-warm-up", action="store_true", help="skip the run that compiles the kernels")
    add("--out", type=Path, default=Path("out/bench.json"), help="default: out/bench.json")
    args = parser.parse_args()
    began, load = time.monotonic(), os.getloadavg()[0]
    results = {}
    with scratch(args.out.parent) as folder, embedded_server(["--canned"]) as address:
        benches = {TODAY: Bench(folder, str(address), args.config)}
        if args.against:
            (other := folder / "against").mkdir()
            tree = checked_out(args.against, other / "tree")
            benches[args.against] = Bench(other, str(address), args.config, tree)
        for bench in () if args.no_warm_up else benches.values():
            bench.warm_caches()
        for key in args.only or ROWS:
            repeats = args.repeats or ROWS[key].repeats
            results[key] = measure(benches, key, repeats, args.frames or ROWS[key].frames)
    print_table(results, benches)
    report = report_of(TODAY, results, benches[TODAY])
    if args.against:
        earlier = report_of(args.against, results, benches[args.against])
        report["against"] = earlier | {"commit": args.against}
    report |= {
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
