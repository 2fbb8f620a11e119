# The geometry of the real KITTI car, for models that are to transfer to real data.
# Its LiDAR's rings are uneven, which CARLA cannot do; these are even over the same field.
format_version: 1

lidar:
  position_m: [0.0, 0.0, 1.73]
  upper_fov_deg: 2.4
  lower_fov_deg: -23.6

cameras:                      # the colour pair
  position_m: [0.27, 0.06, 1.65]
  baseline_m: 0.532
  width: 1242
  height: 375
  fov_deg: 81.435             # a focal length of 721.5 px
