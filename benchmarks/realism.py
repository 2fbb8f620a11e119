"""Statistics of scans and labels, to compare a synthetic dataset with real KITTI.

python benchmarks/realism.py DIR...

Each DIR is in the object layout. The first four rows need whole scans, and not the camera's part.
"""

import argparse
from pathlib import Path

import numpy as np
from tabulate import tabulate

from kitti_carla_ros.check.sequence import above_ground, spread
from kitti_carla_ros.core.geometry import Array, transform_points
from kitti_carla_ros.datasets.kitti.images import in_view
from kitti_carla_ros.detection.samples import ObjectSample, find_samples

MOST_SAMPLES = 200


def by_class(sample: ObjectSample, scan: Array) -> list[Array]:
    """Intensity histograms of the camera's view: cars, the ground, and all else."""
    points_cam0 = transform_points(sample.calibration.T_cam0_lidar, scan[:, :3])
    seen = in_view(points_cam0, sample.calibration.P_left, sample.image_size_wh)[0]
    scan, points_cam0 = scan[seen], points_cam0[seen]
    car, high = np.zeros(len(scan), bool), above_ground(scan[:, :3])
    for label in sample.labels:
        if label.type == "Car":
            car |= label.contains(points_cam0, 0.1)
    masks = (car & high, ~car & ~high, ~car & high)
    return [np.histogram(scan[mask, 3], 50, (-0.005, 0.995))[0] for mask in masks]


def statistics(folder: Path) -> dict[str, str]:
    rows, histograms, sizes = [], np.zeros((3, 50)), []
    for sample in spread(find_samples(folder), MOST_SAMPLES):
        x, y, z, intensity = (scan := sample.points()).T
        behind_m = -x[(x < 0) & (np.abs(y) < 0.3) & (z < -1.4)]
        hole_m = behind_m.min(initial=np.inf)
        rows.append((len(scan), hole_m, intensity.std(), 100 * (intensity == 0).mean()))
        histograms += by_class(sample, scan)
        sizes += [label.size_hwl for label in sample.labels if label.type == "Car"]
    points, hole_m, deviation, zeros = np.median(rows, axis=0)
    # The best guess of the three classes from intensity alone, were they equally frequent.
    accuracy = (histograms / histograms.sum(axis=1, keepdims=True)).max(axis=0).sum() / 3
    return {
        "Points a scan": f"{points:,.0f}",
        "First road point behind the car, m": f"{hole_m:.1f}",
        "Intensity, deviation": f"{deviation:.2f}",
        "Intensity, zeros, %": f"{zeros:.0f}",
        "Class from intensity, points over guessing": f"{100 * (accuracy - 1 / 3):.0f}",
        "Car labels, length x width x height, m": " x ".join(
            f"{metres:.2f}" for metres in np.mean(sizes, axis=0)[::-1]
        ),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, metavar="DIR")
    folders = parser.parse_args().folders
    columns = [statistics(folder) for folder in folders]
    table = [[key, *(column[key] for column in columns)] for key in columns[0]]
    print(tabulate(table, ["", *(folder.name for folder in folders)], "github"))


if __name__ == "__main__":
    main()
