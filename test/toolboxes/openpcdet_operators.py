"""Stand-ins for the CUDA extensions that PointRCNN and PV-RCNN call in OpenPCDet.

Each class stands for one extension, and has its functions' names and arguments. They write into
their last tensors. The sizes that CUDA needs are ignored.
"""

import box_kernels
import numpy as np
import point_kernels
import torch


def _array(tensor):
    """The same memory, as a NumPy array."""
    return tensor.detach().numpy()


def _clouds(*batches):
    """The arrays that belong to each cloud of a batch."""
    return zip(*map(_array, batches), strict=True)


def _footprints(boxes):
    return _array(boxes)[:, box_kernels.FOOTPRINT]


def _for_each_channel(indices, channels):
    return indices.long().flatten(1)[:, None].expand(-1, channels, -1)


def _stacked_rows(indices, index_counts, feature_counts):
    """Turns indices within each cloud into rows of all the clouds' features."""
    starts = feature_counts.cumsum(0) - feature_counts
    return (indices + starts.repeat_interleave(index_counts.long())[:, None]).flatten()


class PointNetBatch:
    """Clouds of one size: points are (B, N, 3), and features (B, C, N)."""

    @staticmethod
    def farthest_point_sampling_wrapper(_b, _n, _m, points, _scratch, chosen):
        for cloud in _clouds(points, chosen):
            point_kernels.farthest_points(*cloud)

    @staticmethod
    def ball_query_wrapper(_b, _n, _m, radius, _count, centres, points, found):
        for own_centres, own_points, own_found in _clouds(centres, points, found):
            point_kernels.ball_query(own_centres, own_points, float(radius), own_found)

    @staticmethod
    def three_nn_wrapper(_b, _n, _m, centres, points, squared_distances, found):
        for cloud in _clouds(centres, points, squared_distances, found):
            point_kernels.nearest_points(*cloud)

    @staticmethod
    def group_points_wrapper(*arguments):
        features, indices, out = arguments[-3:]
        index = _for_each_channel(indices, features.shape[1])
        torch.gather(features.detach(), 2, index, out=out.flatten(2))

    @staticmethod
    def group_points_grad_wrapper(*arguments):
        gradient, indices, out = arguments[-3:]
        out.scatter_add_(2, _for_each_channel(indices, out.shape[1]), gradient.flatten(2))

    gather_points_wrapper = group_points_wrapper
    gather_points_grad_wrapper = group_points_grad_wrapper

    @staticmethod
    def three_interpolate_wrapper(_b, channels, _m, _n, features, indices, weights, out):
        out.zero_()
        for k in range(3):
            neighbours = features.gather(2, _for_each_channel(indices[..., k], channels))
            out.addcmul_(neighbours, weights[:, None, :, k].contiguous())

    @staticmethod
    def three_interpolate_grad_wrapper(_b, channels, _n, _m, gradient, indices, weights, out):
        for k in range(3):
            shares = gradient * weights[:, None, :, k].contiguous()
            out.scatter_add_(2, _for_each_channel(indices[..., k], channels), shares)


class PointNetStack:
    """Clouds of any sizes, end to end: points are (N, 3), and features (N, C)."""

    farthest_point_sampling_wrapper = PointNetBatch.farthest_point_sampling_wrapper

    @staticmethod
    def ball_query_wrapper(_b, _m, radius, _count, centres, centre_counts, points, counts, found):
        found[:, 0] = -1  # marks an empty ball
        for own_centres, own_points, own_found in zip(
            map(_array, centres.split(centre_counts.tolist())),
            map(_array, points.split(counts.tolist())),
            map(_array, found.split(centre_counts.tolist())),
            strict=True,
        ):
            point_kernels.ball_query(own_centres, own_points, float(radius), own_found)

    @staticmethod
    def group_points_wrapper(_b, _m, channels, count, features, counts, indices, index_counts, out):
        rows = _stacked_rows(indices, index_counts, counts)
        out.copy_(features.index_select(0, rows).view(-1, count, channels).transpose(1, 2))

    @staticmethod
    def group_points_grad_wrapper(*arguments):
        gradient, indices, index_counts, counts, out = arguments[-5:]
        rows = _stacked_rows(indices, index_counts, counts)
        out.index_add_(0, rows, gradient.transpose(1, 2).flatten(0, 1))


class BoxOverlaps:
    @staticmethod
    def boxes_overlap_bev_gpu(a, b, out):
        _array(out)[:] = box_kernels.shared_areas(_footprints(a), _footprints(b))

    @staticmethod
    def boxes_iou_bev_cpu(a, b, out):
        _array(out)[:] = box_kernels.footprint_ious(_footprints(a), _footprints(b))

    @staticmethod
    def nms_gpu(sorted_boxes, out, max_iou):
        kept = box_kernels.suppress(_footprints(sorted_boxes), max_iou)
        _array(out)[: len(kept)] = kept
        return len(kept)


class PointsInBoxes:
    @staticmethod
    def points_in_boxes_cpu(boxes, points, out):
        _array(out)[:] = box_kernels.points_in_boxes(_array(points), _array(boxes), margin_m=0.01)

    @staticmethod
    def points_in_boxes_gpu(boxes, points, out):
        """Gives each point the first box that holds it."""
        for own_boxes, own_points, own_out in _clouds(boxes, points, out):
            inside = box_kernels.points_in_boxes(own_points, own_boxes)
            for box in reversed(range(len(inside))):
                own_out[inside[box]] = box


class PointPooling:
    @staticmethod
    def forward(points, boxes, features, out, empty):
        """Gives each box its first points with their features, repeated until its rows are full."""
        for cloud, own_boxes, own_features, own_out, own_empty in _clouds(
            points, boxes, features, out, empty
        ):
            rows = np.hstack([cloud, own_features])
            for box, inside in enumerate(box_kernels.points_in_boxes(cloud, own_boxes)):
                if inside.any():
                    own_out[box] = rows[np.resize(np.flatnonzero(inside), out.shape[2])]
                else:
                    own_empty[box] = 1
