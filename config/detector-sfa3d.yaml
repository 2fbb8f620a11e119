# The preset `sfa3d`: SFA3D's grid and ResNet-18, with the schedule of Collabora's article
# "3D Perception in Carla Simulator". It needs a GPU. detector-small.yaml explains the keys.
format_version: 3

grid:
  x_m: [0.0, 50.0]
  y_m: [-25.0, 25.0]
  z_m: [-2.73, 1.27]
  rows: 608

network:
  stem: resnet
  widths: [64, 128, 256, 512]
  blocks: [2, 2, 2, 2]
  head_levels: 3
  head_width: 320

training:
  epochs: 300
  batch_size: 32
  learning_rate: 0.001
  final_rate_share: 0.1
  warm_up_share: 0.0
  settling_share: 0.0
  weight_decay: 0.0
  crop_cells: 0
  crops_per_sample: 1
  rotation_deg: 45.0
  scale_share: 0.05
  lift_m: 0.0
  flip: true
  ring_offset_m: 0.0
  dropout: 0.0
  intensity_share: 0.0
  copies: 0
  vehicle_copies: 0
  crowns: 0
  validate_every: 5
  seed: 0

kitti_boxes: false
