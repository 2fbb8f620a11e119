# The real KITTI car, for models that are to transfer to real data. docs/realism.md explains it.
format_version: 2

lidar:
  model: velodyne-hdl64e
  position_m: [0.0, 0.0, 1.73]
  beam_height_m: 0.18         # its lasers lie 0.12 and 0.2 m above the origin of KITTI's scans
  range_noise_m: 0.015
  effects: all                # [] leaves every hit where it is

cameras:                      # the colour pair
  position_m: [0.27, 0.06, 1.65]
  baseline_m: 0.532
  width: 1242
  height: 375
  fov_deg: 81.435             # a focal length of 721.5 px

ego: {model: vehicle.audi.tt} # its short, low roof hides as little of the road as KITTI's does
boxes: kitti
