# Object samples from the embedded server's towns, with the LiDAR and the boxes of kitti_car.yaml.
# The shipped model `kitti` is trained on them. It needs no CARLA, and its data is not CARLA's.
format_version: 2
towns: [embedded-village, embedded-city]
seeds: [0, 1, 2, 3, 4, 5, 6, 7]
spawn_points:                 # one for each of a town's drives, so that no two are alike
  embedded-village: &starts [1, 31, 61, 91, 121, 151, 181, 211]
  embedded-city: *starts
val_share: 0.125
cpus_per_drive: 1

settings:
  frames: 180
  layouts: [object]
  boxes: kitti
  vehicles: 8                 # parked cars are labelled too
  cyclists: 60
  pedestrians: 70
  ego: {model: vehicle.audi.tt, speed_kmh: 40, obey_lights: false}
  # The real rays, but half a second apart, so that samples differ. One of a sweep's five ticks
  # then covers the camera's view, at the camera's instant.
  simulation: {step_s: 0.1}
  lidar:
    model: velodyne-hdl64e
    position_m: [0.0, 0.0, 1.73]
    beam_height_m: 0.18
    range_noise_m: 0.015
    effects: all
    rotation_hz: 2
    columns: 2085
  # A third of KITTI's size, which is enough for occlusion. Difficulty levels mean nothing at it.
  cameras: {position_m: [0.27, 0.06, 1.65], baseline_m: 0.532, width: 414, height: 125, fov_deg: 81.435}
