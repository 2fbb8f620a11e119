"""The stand-ins for the toolboxes' operators, against known answers, Shapely and autograd."""

import math
import sys

import numpy as np
import pytest
import shapely
from shapely import affinity

torch = pytest.importorskip("torch")

import on_cpu  # noqa: E402
from mmdet3d_operators import Mmcv, RotateIou  # noqa: E402
from openpcdet_operators import (  # noqa: E402
    BoxOverlaps,
    PointNetBatch,
    PointNetStack,
    PointPooling,
    PointsInBoxes,
)


def on_x_axis(*xs):
    return torch.tensor([[x, 0, 0] for x in xs], dtype=torch.float32)


def integers(*values):
    return torch.tensor(values, dtype=torch.int32)


def zero_indices(*shape):
    return torch.zeros(shape, dtype=torch.int32)


def random(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(sum(shape)))


def cars(*xy_yaws):
    return torch.tensor([[x, y, 0, 4, 2, 2, yaw] for x, y, yaw in xy_yaws], dtype=torch.float32)


def polygon(x, y, length, width, yaw):
    centred = shapely.box(-length / 2, -width / 2, length / 2, width / 2)
    return affinity.translate(affinity.rotate(centred, yaw, use_radians=True), x, y)


def test_sampling_takes_the_farthest_point_each_time():
    points, chosen = (
        torch.stack([on_x_axis(0, 1, 4, 10), on_x_axis(5, 0, 6, 8)]),
        zero_indices(2, 3),
    )
    PointNetBatch.farthest_point_sampling_wrapper(2, 4, 3, points, None, chosen)
    assert chosen.tolist() == [[0, 3, 2], [0, 1, 3]]


def test_a_ball_holds_its_first_points_padded_with_the_first():
    centres, points = on_x_axis(0, 5, 20)[None], on_x_axis(1, 5.5, 0.5, 0, 5, -0.5, 0.1)[None]
    found = zero_indices(1, 3, 3)
    PointNetBatch.ball_query_wrapper(1, 7, 3, 1, 3, centres, points, found)
    assert found.tolist() == [[[2, 3, 5], [1, 4, 1], [0, 0, 0]]]


def test_a_stacked_ball_keeps_to_its_own_cloud_and_says_when_it_is_empty():
    centres, points, found = on_x_axis(0, 0, 9), on_x_axis(9, 0, 0, 5, 0.5), zero_indices(3, 2)
    PointNetStack.ball_query_wrapper(
        2, 3, 1, 2, centres, integers(1, 2), points, integers(2, 3), found
    )
    assert found.tolist() == [[1, 1], [0, 2], [-1, 0]]


def test_the_three_nearest_points_are_those_of_a_full_sort():
    centres, points = random(2, 9, 3), random(2, 20, 3)
    squared, found = torch.empty(2, 9, 3), zero_indices(2, 9, 3)
    PointNetBatch.three_nn_wrapper(2, 9, 20, centres, points, squared, found)
    distances, indices = torch.cdist(centres, points).topk(3, largest=False)
    assert found.tolist() == indices.tolist()
    assert torch.allclose(squared, distances**2)


@pytest.mark.parametrize("shape", [(2, 6), (2, 6, 3)])
def test_grouping_and_its_gradient_are_those_of_indexing(shape):
    features, indices = random(2, 4, 5).requires_grad_(), (random(*shape) * 5).int()
    expected = torch.stack([features[n][:, indices[n]] for n in range(2)])
    out, gradient, back = torch.empty(expected.shape), random(*expected.shape), torch.zeros(2, 4, 5)
    PointNetBatch.group_points_wrapper(features, indices, out)
    PointNetBatch.group_points_grad_wrapper(gradient, indices, back)
    expected.backward(gradient)
    assert torch.equal(out, expected)
    assert torch.allclose(back, features.grad)


def test_stacked_grouping_and_its_gradient_are_those_of_indexing():
    features, counts = random(5, 4).requires_grad_(), integers(2, 3)
    indices, index_counts = integers([1, 1], [0, 2], [2, 1]), integers(1, 2)
    expected = features[torch.tensor([[1, 1], [2, 4], [4, 3]])].transpose(1, 2)
    out, gradient, back = torch.empty(3, 4, 2), random(3, 4, 2), torch.zeros(5, 4)
    PointNetStack.group_points_wrapper(2, 3, 4, 2, features, counts, indices, index_counts, out)
    PointNetStack.group_points_grad_wrapper(gradient, indices, index_counts, counts, back)
    expected.backward(gradient)
    assert torch.equal(out, expected)
    assert torch.allclose(back, features.grad)


def test_interpolation_and_its_gradient_are_those_of_a_weighted_sum():
    features, weights = random(2, 4, 5).requires_grad_(), random(2, 7, 3)
    indices = (weights.flip(1) * 5).int()
    expected = torch.stack([(features[n][:, indices[n]] * weights[n]).sum(2) for n in range(2)])
    out, gradient, back = torch.empty(2, 4, 7), random(2, 4, 7), torch.zeros(2, 4, 5)
    PointNetBatch.three_interpolate_wrapper(2, 4, 5, 7, features, indices, weights, out)
    PointNetBatch.three_interpolate_grad_wrapper(2, 4, 7, 5, gradient, indices, weights, back)
    expected.backward(gradient)
    assert torch.allclose(out, expected)
    assert torch.allclose(back, features.grad)


def test_shared_areas_are_those_of_shapely():
    boxes, areas = random(30, 7) * 6 + 0.1, torch.empty(30, 30)
    footprints = boxes[:, [0, 1, 3, 4, 6]].numpy()
    polygons = np.array([polygon(*footprint) for footprint in footprints])
    expected = shapely.area(shapely.intersection(polygons[:, None], polygons))
    BoxOverlaps.boxes_overlap_bev_gpu(boxes, boxes, areas)
    assert areas.numpy() == pytest.approx(expected, abs=1e-4)
    clockwise = footprints * [1, 1, 1, 1, -1]
    assert RotateIou.rotate_iou_gpu_eval(clockwise, clockwise, 2) == pytest.approx(areas, abs=1e-4)


def test_ious_of_equal_crossed_and_touching_boxes():
    ious, others = torch.empty(1, 3), cars((0, 0, 0), (0, 0, math.pi / 2), (4, 0, 0))
    BoxOverlaps.boxes_iou_bev_cpu(others[:1], others, ious)
    assert ious[0].tolist() == pytest.approx([1, 1 / 3, 0])


def test_a_suppressed_box_suppresses_no_other():
    boxes, kept = cars((0, 0, 0), (1, 0, 0), (2, 0, 0)), torch.empty(3, dtype=torch.long)
    assert kept[: BoxOverlaps.nms_gpu(boxes, kept, 0.5)].tolist() == [0, 2]
    order, footprints = torch.tensor([2, 0, 1]), boxes[:, [0, 1, 3, 4, 6]]
    assert Mmcv.nms_rotated(None, None, order, footprints, None, 0.5, False).tolist() == [2, 1]


def test_points_belong_to_the_first_box_that_holds_them():
    boxes = cars((0, 0, math.pi / 4), (0, 0, 0))
    points = torch.tensor([[1.3, 1.3, 0], [1.3, -0.9, 0], [0, 0, 0], [0, 0, 1.1], [2.005, 0, 0]])
    first, inside = zero_indices(1, 5) - 1, zero_indices(2, 5)
    PointsInBoxes.points_in_boxes_gpu(boxes[None], points[None], first)
    PointsInBoxes.points_in_boxes_cpu(boxes, points, inside)
    assert first.tolist() == [[0, 1, 0, -1, -1]]
    assert inside.tolist() == [[1, 0, 1, 0, 0], [0, 1, 1, 0, 1]]


def test_pooling_repeats_the_points_of_a_box_and_marks_an_empty_one():
    points, features = on_x_axis(1, 9, -1)[None], torch.tensor([[[10.0], [20], [30]]])
    out, empty = torch.zeros(1, 2, 3, 4), zero_indices(1, 2)
    PointPooling.forward(points, cars((0, 0, 0), (0, 9, 0))[None], features, out, empty)
    assert out[0, 0].tolist() == [[1, 0, 0, 10], [-1, 0, 0, 30], [1, 0, 0, 10]]
    assert empty.tolist() == [[0, 1]]


def test_voxels_are_given_as_z_y_x():
    points, voxels = torch.tensor([[1.7, -0.9, 0.5], [2, 0, 0], [-0.1, 0, 0]]), zero_indices(3, 3)
    size, bounds = torch.tensor([0.5, 0.5, 1]), torch.tensor([0.0, -1, -1, 2, 1, 1])
    Mmcv.dynamic_voxelize_forward(points, size, bounds, voxels, NDim=3)
    assert voxels.tolist() == [[1, 0, 3], [-1] * 3, [-1] * 3]


@pytest.mark.parametrize(
    ("reduction", "expected", "expected_back"),
    [
        ("mean", [[5, 6], [-2, 2]], [[2, 4], [1, 2], [0, 0], [2, 4]]),
        ("max", [[5, 6], [-1, 2]], [[0, 8], [1, 2], [0, 0], [4, 0]]),
    ],
)
def test_voxel_features_and_their_gradient(reduction, expected, expected_back):
    features = torch.tensor([[-3.0, 2], [5, 6], [9, 9], [-1, 2]])
    voxels = integers([1, 0, 0], [0, 2, 3], [-1, -1, -1], [1, 0, 0])
    reduced, where, rows, counts = Mmcv.dynamic_point_to_voxel_forward(features, voxels, reduction)
    assert (reduced.tolist(), where.tolist()) == (expected, [[0, 2, 3], [1, 0, 0]])
    back, gradient = torch.zeros(4, 2), torch.tensor([[1.0, 2], [4, 8]])
    Mmcv.dynamic_point_to_voxel_backward(back, gradient, features, reduced, rows, counts, reduction)
    assert back.tolist() == expected_back


def test_an_operator_without_a_stand_in_imports_but_does_not_run(monkeypatch):
    monkeypatch.setattr(on_cpu, "STAND_INS", {"some_extension": BoxOverlaps})
    monkeypatch.setattr(sys, "meta_path", [on_cpu.StandInImporter(), *sys.meta_path])
    from some_extension import nms_gpu, nms_normal_gpu

    del sys.modules["some_extension"]
    assert nms_gpu is BoxOverlaps.nms_gpu
    with pytest.raises(NotImplementedError, match="nms_normal_gpu has no stand-in"):
        nms_normal_gpu()
