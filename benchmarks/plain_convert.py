"""The baseline for `convert`: the odometry layout, with rosbags, NumPy and Pillow alone.

python benchmarks/plain_convert.py BAG OUT
"""

import json
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from rosbags.highlevel import AnyReader

Array = NDArray[Any]
START_NS, SLICE_NS = 10**9, 10**6
POINT = np.dtype(
    [("xyz", "<f4", 3), ("intensity", "<f4"), ("cosine", "<f4"), ("instance", "<u2")]
    + [(name, "u1") for name in ("ring", "class")]
    + [("time", "<f4")]
)
# SemanticKITTI's number for each of the bag's classes.
LABELS = np.zeros(256, np.uint32)
LABELS[:15] = 0, 40, 48, 50, 51, 51, 80, 99, 81, 70, 72, 0, 30, 31, 10
LABELS[15:29] = 18, 13, 16, 15, 11, 99, 99, 99, 49, 60, 49, 52, 49, 51
PARKED = {"car": 10, "van": 10, "truck": 18, "bus": 13, "tram": 16, "pedestrian": 30}
PARKED |= {"bicycle": 11, "motorcycle": 15}
RIDDEN = PARKED | {"bicycle": 31, "motorcycle": 32}
MOVING = {10: 252, 31: 253, 30: 254, 32: 255, 16: 256, 13: 257, 18: 258}
PARTS = {
    "/kitti/velodyne/slices": "slices",
    "/kitti/ground_truth/odometry": "poses",
    "/kitti/camera/left/image_raw": "image_2",
    "/kitti/camera/right/image_raw": "image_3",
}


def matrix_of(pose: Any) -> Array:
    p, q = pose.position, pose.orientation
    x, y, z, w = np.array([q.x, q.y, q.z, q.w]) / np.linalg.norm([q.x, q.y, q.z, q.w])
    return np.array(
        [
            [1 - 2 * (y * y + z * z), 2 * (x * y - z * w), 2 * (x * z + y * w), p.x],
            [2 * (x * y + z * w), 1 - 2 * (x * x + z * z), 2 * (y * z - x * w), p.y],
            [2 * (x * z - y * w), 2 * (y * z + x * w), 1 - 2 * (x * x + y * y), p.z],
            [0, 0, 0, 1],
        ]
    )


def line_of(matrix: Array) -> str:
    return " ".join(f"{value:.12e}" for value in matrix[:3].ravel()) + "\n"


def labels_of(points: Array, objects: list[dict[str, Any]]) -> Array:
    of_instance = np.zeros(2**16, np.uint32)
    for thing in objects:
        label = (PARKED if thing["scenery"] else RIDDEN)[thing["kind"]]
        moving = np.linalg.norm(thing["velocity_map"]) > 0.2
        of_instance[thing["instance"]] = MOVING.get(label, label) if moving else label
    labels, instance = LABELS[points["class"]], points["instance"].astype(np.uint32)
    of_things = np.where(of_instance[instance] > 0, of_instance[instance], labels) | instance << 16
    return np.asarray(np.where((labels >= 10) & (labels <= 32), of_things, labels))


class Sequence:
    def __init__(self, out: Path, sensors: dict[str, Any]) -> None:
        self.out, self.folder = out / "odometry", out / "odometry/sequences/00"
        for name in ("velodyne", "labels", "image_2", "image_3", "../../poses"):
            (self.folder / name).mkdir(parents=True)
        self.camera = sensors["left"]
        self.baseline_m = self.camera["position_m"][1] - sensors["right"]["position_m"][1]
        self.T_base_lidar, self.T_base_cam0 = np.eye(4), np.eye(4)
        self.T_base_lidar[:3, 3] = sensors["velodyne"]["position_m"]
        self.T_base_cam0[:3, 3] = self.camera["position_m"]
        self.T_base_cam0[:3, :3] = [[0, 0, 1], [-1, 0, 0], [0, -1, 0]]
        self.poses: list[Array] = []
        self.stamps_ns: list[int] = []

    def add(self, parts: dict[str, dict[int, Any]], record: dict[str, Any]) -> None:
        name = f"{len(self.poses):06d}"
        T_map_base = {stamp: matrix_of(m.pose.pose) for stamp, m in parts["poses"].items()}
        T_target_map = np.linalg.inv(T_map_base[record["camera_ns"]] @ self.T_base_lidar)
        slices, moved = [], []
        before, last = (T_map_base[stamp] for stamp in sorted(T_map_base)[-2:])
        T_map_base[max(T_map_base) + SLICE_NS] = last @ np.linalg.inv(before) @ last
        for stamp, message in sorted(parts["slices"].items()):
            own = message.data.view(POINT)
            ends = (
                T_target_map @ T_map_base[s] @ self.T_base_lidar for s in (stamp, stamp + SLICE_NS)
            )
            early, late = (own["xyz"] @ T[:3, :3].T + T[:3, 3] for T in ends)
            slices.append(message.data)
            moved.append(early + (late - early) * (own["time"] * 1e9 / SLICE_NS)[:, None])
        points = np.concatenate(slices).view(POINT)
        turns = np.arctan2(points["xyz"][:, 1], points["xyz"][:, 0]) * np.float32(2**21 / np.pi)
        order = np.lexsort((turns.astype(int) % 2**22, -points["ring"].astype(int)))
        scan = np.column_stack([np.concatenate(moved), points["intensity"]]).astype(np.float32)
        scan[order].tofile(self.folder / f"velodyne/{name}.bin")
        labels_of(points, record["objects"])[order].tofile(self.folder / f"labels/{name}.label")
        for camera in ("image_2", "image_3"):
            (image,) = parts[camera].values()
            pixels = image.data.reshape(image.height, image.width, 3)
            Image.fromarray(pixels).save(self.folder / f"{camera}/{name}.png")
        self.poses.append(T_map_base[record["camera_ns"]] @ self.T_base_cam0)
        self.stamps_ns.append(record["camera_ns"])

    def finish(self) -> None:
        poses = "".join(line_of(np.linalg.inv(self.poses[0]) @ pose) for pose in self.poses)
        (self.folder / "poses.txt").write_text(poses)
        (self.out / "poses/00.txt").write_text(poses)
        np.savetxt(self.folder / "times.txt", np.subtract(self.stamps_ns, self.stamps_ns[0]) / 1e9)
        width, height = self.camera["width"], self.camera["height"]
        focal = width / 2 / np.tan(np.radians(self.camera["fov_deg"]) / 2)
        left = np.array(
            [[focal, 0, (width - 1) / 2, 0], [0, focal, (height - 1) / 2, 0], [0, 0, 1, 0]]
        )
        right = left.copy()
        right[0, 3] = -focal * self.baseline_m
        rows = {"P0": left, "P1": right, "P2": left, "P3": right}
        rows["Tr"] = np.linalg.inv(self.T_base_cam0) @ self.T_base_lidar
        (self.folder / "calib.txt").write_text(
            "".join(f"{key}: {line_of(matrix)}" for key, matrix in rows.items())
        )


def convert(bag: Path, out: Path) -> None:
    with AnyReader([bag]) as reader:

        def messages(*topics: str) -> Any:
            wanted = [c for c in reader.connections if c.topic in topics]
            for connection, stamp_ns, data in reader.messages(wanted):
                yield connection.topic, stamp_ns, reader.deserialize(data, connection.msgtype)

        sensors = json.loads(next(messages("/kitti/recording"))[2].data)["rig"]["sensors"]
        sweep_ns = round(1e9 / sensors["velodyne"]["rotation_hz"])
        slices = sweep_ns // SLICE_NS
        sequence, records = Sequence(out, sensors), {}
        sweeps: dict[int, dict[str, dict[int, Any]]] = defaultdict(lambda: defaultdict(dict))
        for topic, stamp_ns, message in messages(*PARTS, "/kitti/ground_truth/frames"):
            sweep = (stamp_ns - START_NS) // sweep_ns
            if topic in PARTS:
                sweeps[sweep][PARTS[topic]][stamp_ns] = message
            else:
                records[sweep] = json.loads(message.data)
            if sweep in records and sum(map(len, sweeps[sweep].values())) == 2 * slices + 2:
                sequence.add(sweeps.pop(sweep), records.pop(sweep))
        sequence.finish()


if __name__ == "__main__":
    convert(Path(sys.argv[1]), Path(sys.argv[2]))
