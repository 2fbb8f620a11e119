# A stereo camera and an IMU like EuRoC's, with no LiDAR. See docs/euroc.md.
format_version: 2

sensors:
  left:
    type: camera
    position_m: [1.2, 0.25, 1.7]   # at the roof's front edge, so that it sees little of the bonnet
    width: 752
    height: 480
    fov_deg: 80
    rate_hz: 20
    noise_levels: 1
  right:
    type: camera
    position_m: [1.2, -0.25, 1.7]  # a street's features are further away than a room's
    width: 752
    height: 480
    fov_deg: 80
    rate_hz: 20
    noise_levels: 1
  imu:
    type: imu
    position_m: [1.1, 0, 1.65]
    rate_hz: 200
    gyroscope_noise_density: 1.7e-4
    gyroscope_random_walk: 1.9e-5
    accelerometer_noise_density: 2.0e-3
    accelerometer_random_walk: 3.0e-3
    gyro_bias_radps: 0.002         # the standard deviation at the start
    accel_bias_mps2: 0.02

kitti: {left: left, right: right}
layouts: [euroc]
