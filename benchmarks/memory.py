"""Whether memory stays flat and time grows linearly: tables, and out/memory.json.

python benchmarks/memory.py [--frames 100 1000] [--config SETTINGS.yaml]

Each length is recorded on the embedded server, converted again from its bag, and checked.
The data lies beside the JSON file meanwhile, and needs as much disk as any recording.
"""

import argparse
import dataclasses
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from watched import KITTI_CARLA, Usage, record, scratch, timed, write_json

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.settings.drive import Settings, load_settings

_STRETCHES = 10


def measure(folder: Path, settings: Settings) -> dict[str, Any]:
    recorded, converted = folder / "recorded", folder / "converted"
    recording, manifest = record(recorded, settings.model_dump(mode="json"))
    check = subprocess.run([*KITTI_CARLA, "check", recorded], capture_output=True, text=True)
    sizes = {
        name: sum(path.stat().st_size for path in (recorded / name).rglob("*") if path.is_file())
        for name in ("bag", *settings.layouts)
    }
    for layout in settings.layouts:
        shutil.rmtree(recorded / layout)
    conversion = timed([*KITTI_CARLA, "convert", recorded / "bag", "--out", converted], "convert")
    shutil.rmtree(recorded)
    shutil.rmtree(converted)
    return {
        "frames": manifest["frames_written"],
        "slices": manifest["slices"],
        "gaps": len(manifest["gaps"]),
        "camera_slips": manifest["camera_slips"],
        "seam_drift_deg": manifest["seam_drift_deg"],
        "distance_m": manifest["distance_m"],
        "bytes_a_frame": {name: size / settings.frames for name, size in sizes.items()},
        "check": {"passed": check.returncode == 0, "output": check.stdout + check.stderr},
        "record": _summary(recording),
        "convert": _summary(conversion),
    }


def _summary(usage: Usage) -> dict[str, Any]:
    """Resident memory becomes each process's highest in each tenth of the run."""
    samples, count = usage.resident_mb, min(_STRETCHES, len(usage.resident_mb))
    cuts = [len(samples) * i // count for i in range(count + 1)]
    resident_mb = {
        name: [max(row[name] for row in samples[cuts[i] : cuts[i + 1]]) for i in range(count)]
        for name in samples[0]
    }
    return dataclasses.asdict(usage) | {"resident_mb": resident_mb}


def print_run(run: dict[str, Any]) -> None:
    print(
        f"\n{run['frames']} frames over {run['distance_m']:.0f} m: {run['slices']} slices, "
        f"{run['gaps']} gaps, {len(run['camera_slips'])} images off mid-sweep, "
        f"seam drift {run['seam_drift_deg']:.3f} degrees"
    )
    print("MB a frame:", ", ".join(f"{n} {b / 1e6:.2f}" for n, b in run["bytes_a_frame"].items()))
    print("Resident MB in each tenth of the run:")
    for name, course in (run["record"]["resident_mb"] | run["convert"]["resident_mb"]).items():
        print(f"  {name:12}", *(f"{megabytes:5.0f}" for megabytes in course))
    print("check passed" if run["check"]["passed"] else f"check FAILED\n{run['check']['output']}")


def print_comparison(runs: list[dict[str, Any]]) -> None:
    print("\n| frames |", *(f"{run['frames']} |" for run in runs), "last over first |")
    print("|---" * (len(runs) + 2) + "|")
    rows = {}
    for step in ("record", "convert"):
        for name in runs[0][step]["peak_mb"]:
            rows[f"{name}, peak MB"] = [run[step]["peak_mb"][name] for run in runs]
        rows[f"{step}, s"] = [run[step]["seconds"] for run in runs]
    for name, values in rows.items():
        print(f"| {name} |", *(f"{x:.1f} |" for x in values), f"{values[-1] / values[0]:.2f} |")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--frames", type=int, nargs="+", default=[100, 1000], metavar="N", help="the lengths")
    add("--config", metavar="FILE", help="settings, as for `kitti-carla record`")
    add("--no-warm-up", action="store_true", help="skip the run that compiles the kernels")
    add("--out", type=Path, default=Path("out/memory.json"), help="default: out/memory.json")
    args = parser.parse_args()
    settings = load_settings(args.config, {"carla": "embedded"})
    runs = []
    with scratch(args.out.parent) as folder:
        if not args.no_warm_up:  # or the compiler's memory counts in the first run's peak
            record(folder / "warm_up", settings.model_dump(mode="json") | {"frames": 2})
        for frames in args.frames:
            runs.append(measure(folder, settings.model_copy(update={"frames": frames})))
            print_run(runs[-1])
    print_comparison(runs)
    write_json(args.out, {"format_version": 1, "settings": settings.model_dump(), "runs": runs})
    return 0 if all(run["check"]["passed"] for run in runs) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KittiCarlaError as error:
        sys.exit(f"error: {error}")
