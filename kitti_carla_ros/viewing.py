"""Shows a KITTI sequence in Rerun, frame by frame."""

import tempfile
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np
import rerun as rr
import rerun.blueprint as blueprints
from matplotlib import colormaps
from tqdm import tqdm

from kitti_carla_ros.check.discovery import find_drives
from kitti_carla_ros.check.sequence import SequenceUnderCheck
from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.core.geometry import Array, quat_xyzw_of, transform_points
from kitti_carla_ros.datasets.files import PARTIAL
from kitti_carla_ros.datasets.kitti.calib import camera_offset
from kitti_carla_ros.datasets.kitti.images import image_size_wh, read_image
from kitti_carla_ros.datasets.kitti.labels import DONT_CARE
from kitti_carla_ros.datasets.kitti.semantic import CLASS_COLOURS_RGB, NAMES
from kitti_carla_ros.system.rerun_window import require_display, show_in_window

_LIDAR = "world/lidar"
_COLOURS_RGB = {"Car": (64, 224, 128), "Pedestrian": (255, 96, 80), "Cyclist": (255, 208, 48)}
_OTHER_RGB = (120, 200, 255)
_SHARING_SCANS = ("odometry", "object", "tracking")
# For what a frame lacks. Rerun would go on showing that of an earlier frame.
_NOTHING = rr.Clear(recursive=False)


def choose_drive(folder: Path) -> SequenceUnderCheck:
    """The folder's richest sequence, with what other layouts of the same drive add to it."""
    drives = [drive for drive in find_drives(folder) if drive.frames]
    if not drives:
        raise KittiCarlaError(f"{folder} holds no KITTI data; for a bag, run `convert` first.")
    drive = max(drives, key=lambda d: (bool(d.track_ids), bool(d.labels), bool(d.having("scan"))))
    for other in drives:
        scans = [own.files.get("scan", {}).get(drive.frames[-1]) for own in (drive, other)]
        alike = other.frames == drive.frames and other.layout in _SHARING_SCANS
        if alike and scans[0] and scans[1] and scans[0].read_bytes() == scans[1].read_bytes():
            drive.files = drive.files | {
                k: v for k, v in other.files.items() if k == "point_labels" and v
            }
            if drive.T_world_lidar is None:
                drive.T_world_lidar = other.T_world_lidar
    return drive


def show(drive: SequenceUnderCheck, frames: list[int]) -> None:
    """Opens the frames in Rerun's window, and returns when the user closes it."""
    require_display()
    # Through a file, so that nothing of ours waits on a viewer that has died.
    with tempfile.TemporaryDirectory(prefix="kitti_carla_") as folder:
        path = Path(folder, "drive.rrd")
        save(drive, frames, path)
        print("Opening Rerun. Close its window, or press Ctrl-C, to end.", flush=True)
        show_in_window(path)


def save(drive: SequenceUnderCheck, frames: list[int], path: Path) -> None:
    """Writes the frames as an .rrd file, which appears whole or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(path.name + PARTIAL)
    stream = rr.RecordingStream("kitti_carla")
    try:
        stream.save(partial)
        _log_drive(stream, drive, frames)
        stream.flush()
        stream.disconnect()  # writes the file's index
        partial.replace(path)
    except RuntimeError as error:  # all that Rerun raises
        raise KittiCarlaError(
            f"cannot write {path} ({error}). Check that folder's free space and permissions, or "
            "lower --frames."
        ) from None
    finally:
        partial.unlink(missing_ok=True)


def _log_drive(stream: rr.RecordingStream, drive: SequenceUnderCheck, frames: list[int]) -> None:
    sides = [side for side in ("left", "right") if drive.calibrated(side)]
    sizes_wh = {side: _largest_size_wh(drive.files[side].values()) for side in sides}
    stream.send_blueprint(_blueprint(sides))
    stream.log("world", rr.ViewCoordinates.RIGHT_HAND_Z_UP, static=True)
    classes = [(number, name, CLASS_COLOURS_RGB[number].tolist()) for number, name in NAMES.items()]
    stream.log("world", rr.AnnotationContext(classes), static=True)
    poses = drive.T_world_lidar
    if poses is not None:
        path = rr.LineStrips3D([poses[:, :3, 3]], colors=(255, 255, 255), radii=0.04)
        stream.log("world/path", path, static=True)
    trails: dict[int, list[Array]] = defaultdict(list)
    for frame in tqdm(frames, unit=" frames", disable=None):
        stream.set_time("frame", sequence=frame)
        posed = poses is not None and frame < len(poses)
        T_world_lidar = poses[frame] if poses is not None and posed else np.eye(4)
        stream.log(_LIDAR, _transform(T_world_lidar))
        scanned = frame in drive.files.get("scan", {})
        stream.log(f"{_LIDAR}/scan", _scan(drive, frame) if scanned else _NOTHING)
        for side in sides:
            _log_camera(stream, drive, frame, side, sizes_wh[side])
        _log_boxes(stream, drive, frame, T_world_lidar, trails)


def _blueprint(sides: list[str]) -> blueprints.Blueprint:
    eye = blueprints.EyeControls3D(position=(-14, 0, 12), look_target=(10, 0, -2))
    scene = blueprints.Spatial3DView(
        name="Scene", origin=_LIDAR, contents="world/**", background=(16, 18, 22), eye_controls=eye
    )
    images = [
        blueprints.Spatial2DView(
            name=side, origin=f"{_LIDAR}/{side}", contents=["$origin/**", f"{_LIDAR}/boxes"]
        )
        for side in sides
    ]
    views = blueprints.Vertical(scene, blueprints.Horizontal(*images), row_shares=[2, 1])
    timeline = blueprints.TimePanel(state="collapsed", timeline="frame", fps=10)
    hidden = blueprints.SelectionPanel(state="collapsed")
    return blueprints.Blueprint(views if images else scene, timeline, hidden)


def _transform(T: Array) -> rr.Transform3D:
    return rr.Transform3D(translation=T[:3, 3], mat3x3=T[:3, :3])


def _scan(drive: SequenceUnderCheck, frame: int) -> rr.Points3D:
    """Coloured by class, or else by reflectance."""
    points, radius = drive.points_lidar(frame), rr.Radius.ui_points(1.0)
    path = drive.files.get("point_labels", {}).get(frame)
    if path and len(labels := np.fromfile(path, "<u4")) == len(points):
        return rr.Points3D(
            points, class_ids=labels.astype(np.uint16), radii=radius, show_labels=False
        )
    reflectance = drive.read_scan(drive.files["scan"][frame])[:, 3]
    reflectance = reflectance / (255 if reflectance.max(initial=0) > 1 else 1)
    colours = colormaps["viridis"](0.2 + 1.3 * reflectance, bytes=True)
    return rr.Points3D(points, colors=colours, radii=radius)


def _largest_size_wh(images: Iterable[Path]) -> tuple[int, int]:
    widths, heights = zip(*map(image_size_wh, images), strict=True)
    return max(widths), max(heights)


def _log_camera(
    stream: rr.RecordingStream,
    drive: SequenceUnderCheck,
    frame: int,
    side: str,
    size_wh: tuple[int, int],
) -> None:
    """Logs the image, padded to `size_wh`: KITTI's sizes vary, and Rerun wants one a camera."""
    if frame not in drive.calibrations or frame not in drive.files[side]:
        stream.log(f"{_LIDAR}/{side}/image", _NOTHING)
        return
    calibration, image = drive.calibrations[frame], read_image(drive.files[side][frame])
    right, below = np.subtract(size_wh, image.shape[1::-1])
    image = np.pad(image, ((0, below), (0, right), (0, 0)))
    P = calibration.P_left if side == "left" else calibration.P_right
    T_cam0_camera = np.eye(4)
    T_cam0_camera[:3, 3] = -camera_offset(P)
    # Rerun's pixel centres lie at a half.
    K = P[:, :3] + np.array([[0, 0, 0.5], [0, 0, 0.5], [0, 0, 0]])
    lens = rr.Pinhole(image_from_camera=K, resolution=image.shape[1::-1], image_plane_distance=1.0)
    stream.log(f"{_LIDAR}/{side}", _transform(calibration.T_lidar_cam0 @ T_cam0_camera), lens)
    jpeg = cv2.imencode(".jpg", image)[1].tobytes()
    stream.log(f"{_LIDAR}/{side}/image", rr.EncodedImage(contents=jpeg, media_type="image/jpeg"))


def _log_boxes(
    stream: rr.RecordingStream,
    drive: SequenceUnderCheck,
    frame: int,
    T_world_lidar: Array,
    trails: dict[int, list[Array]],
) -> None:
    """Also extends `trails`, which has each track's places so far."""
    labels = drive.labels.get(frame, [])
    tracks = drive.track_ids.get(frame, [-1] * len(labels))
    shown = [pair for pair in zip(labels, tracks, strict=True) if pair[0].type != DONT_CARE]
    if not shown or frame not in drive.calibrations:
        for entity in (f"{_LIDAR}/boxes", "world/tracks"):
            stream.log(entity, _NOTHING)
        return
    T = drive.calibrations[frame].T_lidar_cam0 @ np.array([box.T_cam0_box for box, _ in shown])
    colours = [_COLOURS_RGB.get(box.type, _OTHER_RGB) for box, _ in shown]
    boxes = rr.Boxes3D(
        centers=T[:, :3, 3],
        sizes=[box.size_hwl[::-1] for box, _ in shown],
        quaternions=quat_xyzw_of(T),
        fill_mode="MajorWireframe",
        colors=colours,
        labels=[box.type + f" {track}" * (track >= 0) for box, track in shown],
        show_labels=False,
    )
    stream.log(f"{_LIDAR}/boxes", boxes)
    if drive.track_ids:
        for (_, track), place in zip(
            shown, transform_points(T_world_lidar, T[:, :3, 3]), strict=True
        ):
            trails[track].append(place)
        lines = [np.array(trails[track]) for _, track in shown]
        stream.log("world/tracks", rr.LineStrips3D(lines, colors=colours))
