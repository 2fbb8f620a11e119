"""Runs a script of OpenPCDet or mmdetection3d, unmodified, without CUDA or compiled operators.

Usage: python on_cpu.py SCRIPT [ARGUMENT...], or python on_cpu.py -m MODULE [ARGUMENT...]
"""

import runpy
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path

import torch
from mmdet3d_operators import Mmcv, RotateIou
from openpcdet_operators import (
    BoxOverlaps,
    PointNetBatch,
    PointNetStack,
    PointPooling,
    PointsInBoxes,
)

STAND_INS = {
    "mmcv._ext": Mmcv,
    "mmdet3d.evaluation.functional.kitti_utils.rotate_iou": RotateIou,
    "pcdet.datasets.kitti.kitti_object_eval_python.rotate_iou": RotateIou,
    "pcdet.ops.iou3d_nms.iou3d_nms_cuda": BoxOverlaps,
    "pcdet.ops.pointnet2.pointnet2_batch.pointnet2_batch_cuda": PointNetBatch,
    "pcdet.ops.pointnet2.pointnet2_stack.pointnet2_stack_cuda": PointNetStack,
    "pcdet.ops.roiaware_pool3d.roiaware_pool3d_cuda": PointsInBoxes,
    "pcdet.ops.roipoint_pool3d.roipoint_pool3d_cuda": PointPooling,
}
# The toolboxes import these for other models and datasets, or to log a version.
UNUSED = (
    "av2",
    "lyft_dataset_sdk",
    "pcdet.ops.bev_pool.bev_pool_ext",
    "pcdet.ops.ingroup_inds.ingroup_inds_cuda",
    "pcdet.version",
    "SharedArray",
    "torchvision",
)


class StandInImporter:
    """Imports the stand-ins. Any other name in their modules imports too, but fails when called."""

    def find_spec(self, name, path=None, target=None):
        if name in STAND_INS or name in UNUSED or name.partition(".")[0] in UNUSED:
            return ModuleSpec(name, self, is_package=True)
        return None

    def create_module(self, spec):
        return None

    def exec_module(self, module):
        stand_in = STAND_INS.get(module.__name__)

        def look_up(name):
            if hasattr(stand_in, name):
                return getattr(stand_in, name)
            if name.startswith("__"):
                raise AttributeError(name)

            def absent(*_arguments, **_keywords):
                raise NotImplementedError(f"{module.__name__}.{name} has no stand-in for the CPU")

            return absent

        module.__getattr__, module.__version__ = look_up, "0+stand.in"


def keep_tensors_on_cpu():
    import spconv.pytorch.ops

    torch.Tensor.cuda = torch.nn.Module.cuda = lambda self, *_arguments, **_keywords: self
    torch.cuda.FloatTensor, torch.cuda.IntTensor = torch.FloatTensor, torch.IntTensor
    # spconv's backward pass asks for a CUDA stream on a CPU too, and then does not use it.
    spconv.pytorch.ops.get_current_stream = lambda: 0


def run(arguments):
    """Starts a script or a module as `python` would."""
    if arguments[0] == "-m":
        sys.argv, sys.path[0] = arguments[1:], str(Path.cwd())
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
    else:
        sys.argv, sys.path[0] = arguments, str(Path(arguments[0]).resolve().parent)
        runpy.run_path(arguments[0], run_name="__main__")


if __name__ == "__main__":
    if sys.argv[1:] in ([], ["-m"]):
        sys.exit(__doc__)
    keep_tensors_on_cpu()
    sys.meta_path.insert(0, StandInImporter())
    run(sys.argv[1:])
