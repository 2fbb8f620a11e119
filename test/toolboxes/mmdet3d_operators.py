"""Stand-ins for the compiled operators that MVX-Net calls in mmdetection3d.

Each class stands for one module, and has its functions' names and arguments.
"""

import box_kernels
import numpy as np
import torch


class Mmcv:
    @staticmethod
    def dynamic_voxelize_forward(points, voxel_size, bounds, out, NDim=3):
        """Writes each point's voxel as z, y and x, or -1 for a point outside the bounds."""
        shape = ((bounds[3:] - bounds[:3]) / voxel_size).round()
        voxels = ((points[:, :3] - bounds[:3]) / voxel_size).floor()
        voxels[((voxels < 0) | (voxels >= shape)).any(1)] = -1
        out.copy_(voxels.flip(1))

    @staticmethod
    def dynamic_point_to_voxel_forward(features, voxels, reduction):
        """Each voxel's features and coordinates, each point's voxel or -1, and their counts."""
        valid = (voxels >= 0).all(1)
        keys = (voxels[valid].long() << torch.tensor([40, 20, 0])).sum(1)
        _, rows, counts = keys.unique(return_inverse=True, return_counts=True)
        coordinates = voxels.new_empty(len(counts), 3)
        coordinates[rows] = voxels[valid]
        reduced = features.new_zeros(len(counts), features.shape[1]).scatter_reduce_(
            0,
            rows[:, None].expand(-1, features.shape[1]),
            features[valid],
            {"max": "amax"}.get(reduction, reduction),
            include_self=False,
        )
        row_of_point = torch.full((len(voxels),), -1, dtype=torch.int32)
        row_of_point[valid] = rows.int()
        return reduced, coordinates, row_of_point, counts.int()

    @staticmethod
    def dynamic_point_to_voxel_backward(out, gradient, features, reduced, rows, counts, reduction):
        """Writes the points' gradient. Of points that share a maximum, the first gets it all."""
        points = (rows >= 0).nonzero()[:, 0]
        rows = rows[points].long()
        shares = gradient[rows]
        if reduction == "mean":
            shares /= counts[rows, None]
        elif reduction == "max":
            holders = torch.where(features[points] == reduced[rows], points[:, None], len(out))
            first = torch.full(reduced.shape, len(out))
            first.scatter_reduce_(0, rows[:, None].expand_as(holders), holders, "amin")
            shares *= first[rows] == points[:, None]
        out[points] = shares

    @staticmethod
    def nms_rotated(_footprints, _scores, order, sorted_footprints, _labels, max_iou, by_label):
        if by_label:
            raise NotImplementedError("nms_rotated has no stand-in for boxes with labels")
        return order[box_kernels.suppress(sorted_footprints.detach().numpy(), max_iou)]


class RotateIou:
    """The CUDA kernel of the KITTI evaluation, which OpenPCDet has too."""

    @staticmethod
    def rotate_iou_gpu_eval(a, b, criterion=-1):
        """IoU, or for criterion 2 the shared area, of footprints whose angles run clockwise."""
        measure = {-1: box_kernels.footprint_ious, 2: box_kernels.shared_areas}[criterion]
        mirror = np.array([1, 1, 1, 1, -1])
        return measure(a * mirror, b * mirror).astype(np.float32)
