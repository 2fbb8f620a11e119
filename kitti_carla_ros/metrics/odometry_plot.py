"""A picture of an estimated trajectory beside the true one."""

import io

import numpy as np
from matplotlib.figure import Figure

from kitti_carla_ros.core.geometry import Array
from kitti_carla_ros.metrics.odometry import (
    SEGMENT_LENGTHS_M,
    distances_m,
    drift,
    position_errors_m,
)


def plot_odometry(file_format: str, truth: Array, estimate: Array) -> bytes:
    figure = Figure(figsize=(11, 6.5), layout="constrained")
    axes = figure.subplot_mosaic([["map", "error"], ["map", "move"], ["map", "turn"]])

    # Up is y in a camera's frame and z in a LiDAR's: the one along which the path spreads less.
    spread = np.ptp(truth[:, :3, 3], axis=0)
    ahead = 2 if spread[2] > spread[1] else 1
    axes["map"].plot(*truth[:, [0, ahead], 3].T, color="black", label="truth")
    axes["map"].plot(*estimate[:, [0, ahead], 3].T, color="tab:red", label="estimate")
    axes["map"].plot(*truth[0, [0, ahead], 3], "ko", label="start")
    axes["map"].set(xlabel="x (m)", ylabel=f"{'xyz'[ahead]} (m)")
    axes["map"].set_aspect("equal", adjustable="datalim")
    axes["map"].legend()

    axes["error"].plot(distances_m(truth), position_errors_m(truth, estimate), color="tab:red")
    axes["error"].set(xlabel="distance driven (m)", ylabel="position error (m)")

    drifts = {m: d for m in SEGMENT_LENGTHS_M if (d := drift(truth, estimate, (m,)))}
    axes["move"].plot(list(drifts), [d.translation_percent for d in drifts.values()], "o-")
    axes["move"].set(xlabel="segment length (m)", ylabel="drift (%)", ylim=(0, None))
    axes["turn"].plot(list(drifts), [d.rotation_deg_per_100m for d in drifts.values()], "o-")
    axes["turn"].set(xlabel="segment length (m)", ylabel="drift (deg/100 m)", ylim=(0, None))
    figure.savefig(picture := io.BytesIO(), format=file_format)
    return picture.getvalue()
