# The preset `small`, which trains on two cores. Copy the keys you want to change into a file for
# `kitti-carla train --config`.
format_version: 3

grid:                       # in the LiDAR's frame: x forward, y left, z up
  x_m: [0.0, 70.4]
  y_m: [-32.0, 32.0]
  z_m: [-3.5, 2.5]          # points outside are dropped
  rows: 704                 # along x; cells are square, so 10 cm here

network:
  stem: slices              # reads heights above the ground, in pixels of 2 x 2 cells. `resnet` and
                            # the lighter `patches` read SFA3D's map
  widths: [32, 64, 112]     # channels of each stage, at strides 4, 8, 16 and so on
  blocks: [1, 2, 2]         # residual blocks in each stage
  head_levels: 1            # pyramid levels that answer, from the finest
  head_width: 48

training:
  epochs: 36                # an epoch uses each sample once
  batch_size: 16            # crops, or whole maps
  learning_rate: 0.004      # of AdamW
  final_rate_share: 0.01    # where the cosine ends
  warm_up_share: 0.03
  settling_share: 0.15      # the last epochs fix the batch norms, at a quarter of the rate
  weight_decay: 0.02
  crop_cells: 128           # side of a crop; 0 trains on whole maps
  crops_per_sample: 4       # or whole maps, each turned otherwise; must divide batch_size
  rotation_deg: 45.0        # augmentation, each at most this much either way
  scale_share: 0.05
  lift_m: 0.12
  flip: true
  ring_offset_m: 0.05       # the deviation of each laser's own error
  dropout: 0.4              # the share of points that is lost. Unless 0, the lowest beams may be too
  intensity_share: 0.6
  copies: 60                # tries a sample to copy a person or a post to a free place
  vehicle_copies: 6         # the same for a car or a cyclist, up to 100. Unless 0, every car and
                            # cyclist also gets another size, outline and paint
  crowns: 25                # of trees, hung over whatever stands in a sample; up to 1000
  validate_every: 5         # epochs between scores, plots and pictures
  seed: 0

kitti_boxes: false          # `train` sets it, where all its folders have `boxes: kitti`
