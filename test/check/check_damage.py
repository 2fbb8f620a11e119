"""Ways to spoil a copy of a good dataset. Files are replaced, never edited: they are hard links."""

import os
import shutil

import cv2
import numpy as np

from kitti_carla_ros.datasets.kitti.calib import read_calibration
from kitti_carla_ros.datasets.kitti.text import pose_line, read_poses


def linked_copy(source, target, without=()):
    def link(old, new):
        try:
            os.link(old, new)
        except OSError:
            shutil.copyfile(old, new)

    return shutil.copytree(
        source, target, copy_function=link, ignore=shutil.ignore_patterns(*without)
    )


def put(path, data):
    path.unlink()
    path.write_bytes(data.encode() if isinstance(data, str) else data)


def each(pattern, change):
    """`change` takes a file's path and gives its new content."""

    def damage(folder):
        paths = sorted(folder.glob(pattern))
        assert paths, pattern
        for path, data in [(path, change(path)) for path in paths]:
            put(path, data)

    return damage


def remove(pattern):
    return lambda folder: next(folder.glob(pattern)).unlink()


def cut(pattern, count):
    return each(pattern, lambda path: path.read_bytes()[:-count])


def lines(pattern, change):
    return each(pattern, lambda p: "".join(f"{s}\n" for s in change(p.read_text().splitlines())))


def scans(change, pattern="**/velodyne/*.bin"):
    def changed(path):
        return change(np.fromfile(path, "<f4").reshape(-1, 4)).astype("<f4").tobytes()

    return each(pattern, changed)


def images(pattern, change):
    def changed(path):
        return cv2.imencode(".png", change(cv2.imread(str(path), cv2.IMREAD_UNCHANGED)))[
            1
        ].tobytes()

    return each(pattern, changed)


def poses(change):
    """`change` takes the poses and Tr."""

    def changed(path):
        Tr = read_calibration(path.parent.parent / "sequences/00/calib.txt").T_cam0_lidar
        return "".join(map(pose_line, change(read_poses(path), Tr)))

    return each("poses/00.txt", changed)


def calibration(key, change):
    def changed(line):
        name, values = line.split(":")
        matrix = np.vstack([np.array(values.split(), float).reshape(3, 4), (0, 0, 0, 1)])
        return f"{name}: {pose_line(change(matrix))[:-1]}" if name == key else line

    return lines("**/calib.txt", lambda rows: map(changed, rows))


def columns(change):
    """`change` takes an object's words and gives new ones by their index."""

    def changed(line):
        words = line.split()
        new = {} if words[0] == "DontCare" else change([words[0], *map(float, words[1:])])
        return " ".join(str(new.get(index, word)) for index, word in enumerate(words))

    return lines("training/label_2/*.txt", lambda rows: map(changed, rows))


def later(pattern, frames=1):
    """Each file takes the content of a later one."""

    def content(path):
        peers = sorted(path.parent.iterdir())
        return peers[min(peers.index(path) + frames, len(peers) - 1)].read_bytes()

    return each(pattern, content)


def swap_cameras(folder):
    (left,) = folder.glob("**/image_2")
    left.rename(left.with_name("spare"))
    left.with_name("image_3").rename(left)
    left.with_name("spare").rename(left.with_name("image_3"))


def shuffled_labels(path):
    return np.random.default_rng(0).permutation(np.fromfile(path, "<u4")).tobytes()


def without_buildings(folder):
    """What a LiDAR gives whose rays pass through buildings."""
    for path in folder.glob("sequences/00/velodyne/*.bin"):
        labels_path = path.parent.parent / "labels" / f"{path.stem}.label"
        labels = np.fromfile(labels_path, "<u4")
        put(path, np.fromfile(path, "<f4").reshape(-1, 4)[labels != 50].tobytes())
        put(labels_path, labels[labels != 50].tobytes())
