"""The report: one HTML file that needs nothing else."""

import base64
import contextlib
import io
from importlib import resources
from pathlib import Path
from typing import Any

import cv2
import jinja2
import numpy as np
from matplotlib.figure import Figure

from kitti_carla_ros.check import pictures
from kitti_carla_ros.check.folder import Result
from kitti_carla_ros.check.sequence import SequenceUnderCheck, spread
from kitti_carla_ros.check.statistics import RANGES_M, label_statistics
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.version import VERSION
from kitti_carla_ros.datasets.files import write_whole
from kitti_carla_ros.datasets.kitti.labels import DONT_CARE, LEVELS

_MARK = b'<meta name="generator" content="kitti-carla check'
_GALLERIES = 3
_FRAMES_SHOWN = 3  # of the first sequence


def require_replaceable(path: Path) -> None:
    """An earlier report may be replaced, and nothing else."""
    if path.is_dir():
        raise KittiCarlaError(f"{path} is a folder; give --report a file's name.")
    if path.exists():
        with path.open("rb") as file:
            head = file.read(400)
        if head and _MARK not in head:
            raise KittiCarlaError(
                f"{path} exists and is not an earlier report; name another file with --report."
            )


def write_page(result: Result, path: Path) -> None:
    source = resources.files(__package__).joinpath("report.html.jinja").read_text(encoding="utf-8")
    template = jinja2.Template(source, autoescape=True, undefined=jinja2.StrictUndefined)
    page = template.render(
        result=result,
        name=result.folder.resolve().name,
        version=VERSION,
        legend=pictures.LEGEND,
        galleries=[
            gallery
            for n, drive in enumerate(_shown(result))
            for gallery in _galleries(drive, 1 if n else _FRAMES_SHOWN)
        ],
        trajectory=_trajectory(result.drives),
        classes=label_statistics(result.drives),
        levels=LEVELS,
        ranges_m=RANGES_M,
    )
    write_whole(path, page.encode(errors="replace"))


def _shown(result: Result) -> list[SequenceUnderCheck]:
    """Layouts repeat one drive, so show the richest, and then only those at fault."""
    drives = sorted(result.drives, key=lambda d: (not d.labels, not d.calibrated("scan", "left")))
    return (drives[:1] + [drive for drive in drives[1:] if drive.log.count("fault")])[:_GALLERIES]


def _galleries(drive: SequenceUnderCheck, count: int) -> list[dict[str, Any]]:
    """Pictures of the busiest frame in each of `count` stretches of the drive."""
    frames = drive.calibrated("scan", "left") or drive.calibrated("left") or drive.having("scan")

    def busiest(stretch: list[int]) -> int:
        def interest(frame: int) -> tuple[float, int]:
            labels = [label for label in drive.labels.get(frame, []) if label.type != DONT_CARE]
            middle = stretch[len(stretch) // 2]
            return sum(min(label.height_px, 80) for label in labels), -abs(frame - middle)

        return max(spread(stretch, 500), key=interest)

    stretches = [part.tolist() for part in np.array_split(frames, count) if len(part)]
    return [_gallery(drive, busiest(stretch)) for stretch in stretches]


def _gallery(drive: SequenceUnderCheck, frame: int) -> dict[str, Any]:
    seen, scanned = frame in drive.calibrated("left"), frame in drive.files["scan"]
    images = {}
    for key, draw, possible in (
        ("boxes", pictures.boxes_over_image, seen and frame in drive.labels),
        ("lidar", pictures.lidar_over_image, seen and scanned),
        ("plain", pictures.left_image, seen and not scanned and frame not in drive.labels),
        ("bird", pictures.birds_eye, scanned),
    ):
        # A file too damaged to draw is among the faults already.
        with contextlib.suppress(KittiCarlaError, OSError):
            if possible:
                jpeg = cv2.imencode(".jpg", draw(drive, frame), (cv2.IMWRITE_JPEG_QUALITY, 88))[1]
                images[key] = _data_uri("jpeg", jpeg.tobytes())
    return {"name": drive.log.name, "frame": frame, "images": images}


def _trajectory(drives: list[SequenceUnderCheck]) -> str | None:
    paths = {d.log.name: d.T_world_lidar[:, :2, 3] for d in drives if d.T_world_lidar is not None}
    if not paths:
        return None
    figure = Figure(figsize=(7, 4.4), dpi=130, layout="constrained")
    axes = figure.subplots()
    for order, (name, xy) in enumerate(paths.items()):
        # Layouts of one drive coincide, and so each is drawn thinner than the one below.
        width = 1.5 + 1.8 * (len(paths) - 1 - order) if len(paths) <= 5 else 1.5
        label = name.encode(errors="backslashreplace").decode().replace("$", r"\$")
        axes.plot(*xy.T, linewidth=width, label=label)
    axes.plot(0, 0, "ko", label="start")
    axes.set(xlabel="ahead of the start, m", ylabel="left of the start, m")
    axes.set_aspect("equal", adjustable="datalim")
    axes.grid(alpha=0.3)
    if len(paths) <= 8:
        axes.legend(fontsize="small")
    png = io.BytesIO()
    figure.savefig(png, format="png")
    return _data_uri("png", png.getvalue())


def _data_uri(kind: str, data: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"
