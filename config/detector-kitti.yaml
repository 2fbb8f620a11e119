# For `kitti-carla train`: how the shipped model `kitti` differs from the preset `small`.
format_version: 1

training:
  epochs: 16                # over twice as many samples
  validate_every: 16
