"""A picture of estimated trajectories over the true one."""

import io
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.metrics.odometry import (
    SEGMENT_LENGTHS_M,
    distances_m,
    drift,
    position_errors_m,
)
from kitti_carla_ros.metrics.odometry_table import Scored


def plot_odometry(file_format: str, truth: Array, rows: Sequence[Scored]) -> bytes:
    figure = Figure(figsize=(11, 6.5), layout="constrained")
    axes = figure.subplot_mosaic([["map", "error"], ["map", "move"], ["map", "turn"]])

    # Up is y in a camera's frame and z in a LiDAR's: the one along which the path spreads less.
    spread = np.ptp(truth[:, :3, 3], axis=0)
    ahead = 2 if spread[2] > spread[1] else 1
    lines = axes["map"].plot(*truth[:, [0, ahead], 3].T, "k--", zorder=3, linewidth=1)
    for row in rows:
        lines += axes["map"].plot(*row.estimate[:, [0, ahead], 3].T)
        axes["error"].plot(distances_m(row.truth), position_errors_m(row.truth, row.estimate))
        drifts = {m: d for m in SEGMENT_LENGTHS_M if (d := drift(row.truth, row.estimate, (m,)))}
        axes["move"].plot(list(drifts), [d.translation_percent for d in drifts.values()], "o-")
        axes["turn"].plot(list(drifts), [d.rotation_deg_per_100m for d in drifts.values()], "o-")
    lines += axes["map"].plot(*truth[0, [0, ahead], 3], "ko")
    names = [row.name.replace("$", r"\$") for row in rows]  # or Matplotlib reads it as a formula
    axes["map"].legend(lines, ["truth", *names, "start"])
    axes["map"].set(xlabel="x (m)", ylabel=f"{'xyz'[ahead]} (m)")
    axes["map"].set_aspect("equal", adjustable="datalim")
    axes["error"].set(xlabel="distance driven (m)", ylabel="position error (m)")
    axes["move"].set(xlabel="segment length (m)", ylabel="drift (%)", ylim=(0, None))
    axes["turn"].set(xlabel="segment length (m)", ylabel="drift (deg/100 m)", ylim=(0, None))
    figure.savefig(picture := io.BytesIO(), format=file_format)
    return picture.getvalue()
