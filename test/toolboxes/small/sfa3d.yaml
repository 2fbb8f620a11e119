# For `kitti-carla train --preset sfa3d`: its whole network, for one CPU core and drive.yaml.
grid: {x_m: [0.0, 25.6], y_m: [-16.0, 16.0], rows: 256}
training:
  epochs: 14
  batch_size: 4
  crop_cells: 128
  crops_per_sample: 2
  final_rate_share: 0.01
  warm_up_share: 0.03
  settling_share: 0.3
  validate_every: 100
