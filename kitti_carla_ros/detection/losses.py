"""SFA3D's losses, equally weighted."""

import math

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from kitti_carla_ros.detection.encoding import HEADING, HEAT, OFFSET, SIZE, Z

_ALPHA, _GAMMA = 0.5, 1.5


def losses(
    output: Tensor, targets: Tensor, box_weights: Tensor, labelled: Tensor
) -> dict[str, Tensor]:
    """Each loss by name, from a batch of outputs and the matching fields of `Example`."""
    batch, row, column = box_weights.nonzero(as_tuple=True)
    error = (output[batch, :, row, column].float() - targets[batch, :, row, column]).abs()
    weights = box_weights[batch, row, column]
    weights = weights / weights.sum().clamp(min=1)
    return {
        "heat": focal(output[:, HEAT].float(), targets[:, HEAT], labelled[:, None]),
        "offset": weights @ error[:, OFFSET].mean(dim=1),
        "heading": weights @ error[:, HEADING].mean(dim=1),
        "z": weights @ balanced_l1(error[:, Z]).mean(dim=1),
        "size": weights @ balanced_l1(error[:, SIZE]).mean(dim=1),
    }


def focal(logits: Tensor, heat: Tensor, labelled: Tensor) -> Tensor:
    """CornerNet's focal loss, divided by the number of centres. Unlabelled cells are ignored."""
    centres, score = heat == 1, logits.sigmoid()
    missed = (1 - score) ** 2 * logsigmoid(logits)
    false_alarms = (1 - heat).square().square() * labelled * score**2 * logsigmoid(-logits)
    return -torch.where(centres, missed, false_alarms).sum() / centres.sum().clamp(min=1)


def balanced_l1(error: Tensor) -> Tensor:
    """Libra R-CNN's loss of an absolute error: steeper than smooth L1 where that is small."""
    b = math.expm1(_GAMMA / _ALPHA)
    near = _ALPHA / b * (b * error + 1) * torch.log1p(b * error) - _ALPHA * error
    return torch.where(error < 1, near, _GAMMA * error + _GAMMA / b - _ALPHA)
