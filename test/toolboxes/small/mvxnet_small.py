"""MVX-Net for one CPU core and drive.yaml. Copy it beside mvxnet_kitti_carla.py."""

_base_ = ["./mvxnet_kitti_carla.py"]

point_cloud_range = [0, -16, -3, 25.6, 16, 1]
voxels = {"point_cloud_range": point_cloud_range, "voxel_size": [0.1, 0.1, 0.16]}
image_size_wh = (414, 125)
road_z_m = _base_.model.pts_bbox_head.anchor_generator.ranges[0][2]
epochs = 14  # each shows every sample twice

# The image network is too narrow for the published weights, so all of it trains from scratch.
load_from = None
batch_norm = {"type": "BN", "requires_grad": True}
model = {
    "data_preprocessor": {"voxel_layer": voxels},
    "img_backbone": {
        "depth": 18,
        "base_channels": 8,
        "frozen_stages": -1,
        "norm_cfg": batch_norm,
        "norm_eval": False,
    },
    "img_neck": {"in_channels": [8, 16, 32, 64], "out_channels": 8, "norm_cfg": batch_norm},
    "pts_voxel_encoder": {
        **voxels,
        "feat_channels": [16, 16],
        "fusion_layer": {
            "img_channels": 8,
            "pts_channels": 16,
            "mid_channels": 4,
            "out_channels": 16,
        },
    },
    "pts_middle_encoder": {
        "in_channels": 16,
        "sparse_shape": [26, 320, 256],
        "encoder_channels": ((16,), (16, 16), (32, 32), (48, 48)),
        "encoder_paddings": ((1,), (1, 1), (1, 1), ((0, 1, 1), 1)),
        "output_channels": 64,
    },
    "pts_backbone": {"in_channels": 64, "layer_nums": [2, 2], "out_channels": [48, 64]},
    "pts_neck": {"in_channels": [48, 64], "upsample_strides": [2, 4], "out_channels": [32, 32]},
    "pts_bbox_head": {
        "in_channels": 64,
        "feat_channels": 64,
        "anchor_generator": {
            "type": "AlignedAnchor3DRangeGenerator",
            "ranges": [[0, -16, road_z_m, 25.6, 16, road_z_m]] * 3,
        },
    },
}


def shrink(pipeline):
    for step in pipeline:
        if "point_cloud_range" in step:
            step["point_cloud_range"] = point_cloud_range
        if step["type"] == "RandomResize":
            step["scale"] = [image_size_wh, image_size_wh]
        if "img_scale" in step:
            step["img_scale"] = image_size_wh
        shrink(step.get("transforms", []))


shrink(_base_.train_dataloader.dataset.dataset.pipeline)
shrink(_base_.val_dataloader.dataset.pipeline)
shrink(_base_.test_dataloader.dataset.pipeline)

train_dataloader = {"num_workers": 0}
val_dataloader = {"num_workers": 0}
test_dataloader = {"num_workers": 0}
optim_wrapper = {"optimizer": {"lr": 0.005}}
train_cfg = {"max_epochs": epochs, "val_interval": epochs}
param_scheduler = [
    {"type": "LinearLR", "start_factor": 0.1, "by_epoch": False, "end": 100},
    {"type": "CosineAnnealingLR", "T_max": epochs, "eta_min": 1e-5, "convert_to_iter_based": True},
]
randomness = {"seed": 0}
