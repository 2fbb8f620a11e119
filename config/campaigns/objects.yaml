# After Collabora's article "3D Perception in Carla Simulator": 10,000 object samples over towns and
# weathers, aiming at about 10,000 each of Car, Pedestrian and Cyclist.
format_version: 2
servers: [localhost:2000]
towns: [Town01, Town02, Town03, Town05, Town10HD]
weathers: [ClearNoon, CloudyNoon, WetNoon, SoftRainSunset, ClearSunset]
seeds: [0, 1]
spawn_points:                 # one for each of a town's ten drives, so that no two are alike
  Town01: &starts [0, 10, 20, 30, 40, 50, 60, 70, 80, 90]
  Town02: *starts
  Town03: *starts
  Town05: *starts
  Town10HD: *starts
val_towns: [Town02]

settings:
  frames: 1000
  object_stride: 5
  vehicles: 8                 # parked cars are labelled too
  cyclists: 25
  pedestrians: 10
  layouts: [object]
  simulation: {step_s: 0.01}  # a tenth of the ticks: these scans are de-skewed anyway
  # The rest is kitti_car.yaml.
  boxes: kitti
  ego: {model: vehicle.audi.tt}
  lidar:
    model: velodyne-hdl64e
    position_m: [0.0, 0.0, 1.73]
    beam_height_m: 0.18
    range_noise_m: 0.015
    effects: all
  cameras: {position_m: [0.27, 0.06, 1.65], baseline_m: 0.532, width: 1242, height: 375, fov_deg: 81.435}
