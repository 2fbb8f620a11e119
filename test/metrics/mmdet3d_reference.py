"""mmdetection3d's KITTI evaluator, loaded without the rest of its package."""

import importlib.util
import sys
import types
from pathlib import Path

import numpy as np
import pytest
from shapely import affinity, box


def rotated_overlaps(boxes, others, criterion):
    """Stands in for its CUDA kernel, whose angles run clockwise."""

    def shapes(rows):
        return [
            affinity.rotate(box(x - a / 2, y - b / 2, x + a / 2, y + b / 2), -r, use_radians=True)
            for x, y, a, b, r in rows
        ]

    first, second = shapes(boxes), shapes(others)
    overlaps = np.zeros((len(first), len(second)))
    apart = np.linalg.norm(boxes[:, None, :2] - others[None, :, :2], axis=-1)
    for i, j in np.argwhere(apart < 10):
        shared = first[i].intersection(second[j]).area
        union = first[i].area + second[j].area - shared
        overlaps[i, j] = shared / union if criterion == -1 else shared
    return overlaps


def load(monkeypatch):
    found = importlib.util.find_spec("mmdet3d")
    if found is None:
        pytest.skip("needs `pip install --no-deps mmdet3d==1.4.0`")
    # Its loops are valid Python, and compiling them takes longer than running them.
    numba = types.SimpleNamespace(jit=lambda f=None, **_: f or (lambda f: f), prange=range)
    kernel = types.SimpleNamespace(rotate_iou_gpu_eval=rotated_overlaps)
    monkeypatch.setitem(sys.modules, "kitti_utils", types.ModuleType("kitti_utils"))
    monkeypatch.setitem(sys.modules, "kitti_utils.rotate_iou", kernel)
    path = Path(found.origin).parent / "evaluation/functional/kitti_utils/eval.py"
    spec = importlib.util.spec_from_file_location("kitti_utils.eval", path)
    module = importlib.util.module_from_spec(spec)
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "numba", numba)
        spec.loader.exec_module(module)
    return module


def annotations(path):
    rows = [line.split() for line in path.read_text().splitlines()]
    values = np.array([[*row[1:], 0][:15] for row in rows], dtype=float).reshape(-1, 15)
    return {
        "name": np.array([row[0] for row in rows]),
        "truncated": values[:, 0],
        "occluded": values[:, 1],
        "alpha": values[:, 2],
        "bbox": values[:, 3:7],
        "dimensions": values[:, [9, 7, 8]],
        "location": values[:, 10:13],
        "rotation_y": values[:, 13],
        "score": values[:, 14],
    }
