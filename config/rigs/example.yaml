# Most of what a rig can say; docs/rigs.md explains each key. Copy it, and describe your vehicle.
format_version: 2

sensors:
  top:
    type: lidar
    model: velodyne-hdl64e
    position_m: [0, 0, 1.9]   # forward, left and up from the road under the vehicle's middle
    range_noise_m: 0.015
    effects: all              # lost returns, glass and foliage; see docs/realism.md
  nose:
    type: lidar
    model: velodyne-vlp16
    position_m: [2.6, 0, 0.9]
    rpy_deg: [0, 15, 0]       # a positive pitch looks down
    range_noise_m: 0.015
    effects: all
  front:
    type: camera
    position_m: [0.3, 0, 1.7]
    width: 1280
    height: 720
    fx: 905.0
    fy: 903.2
    cx: 643.1
    cy: 355.4
    distortion_model: plumb_bob
    distortion: [-0.2, 0.05, 0.0003, -0.0002, 0]
  rear:
    type: camera
    position_m: [-0.5, 0, 1.7]
    rpy_deg: [0, 0, 180]
    width: 800
    height: 600
    fov_deg: 110
    distortion_model: equidistant
  imu:                        # the noise of a good MEMS unit
    type: imu
    position_m: [-0.8, 0.3, 0.9]
    rate_hz: 200
    gyroscope_noise_density: 1.7e-4
    gyroscope_random_walk: 1.9e-5
    accelerometer_noise_density: 2.0e-3
    accelerometer_random_walk: 3.0e-3

kitti: {lidar: top, left: front}
layouts: [odometry, raw, nuscenes]
