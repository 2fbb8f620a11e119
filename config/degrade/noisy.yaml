# A poor LiDAR and a poor IMU, for the default rig. See docs/degrade.md.
format_version: 1
sensors:
  velodyne: {range_noise_m: 0.05, dropout: 0.3}
  imu:
    gyroscope_noise_density: 1.0e-3
    gyroscope_random_walk: 1.0e-4
    gyro_bias_radps: 0.005
    accelerometer_noise_density: 1.0e-2
    accelerometer_random_walk: 3.0e-3
    accel_bias_mps2: 0.1
