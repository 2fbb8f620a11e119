# A poor LiDAR and a poor IMU, for the default rig. See docs/degrade.md.
format_version: 1
sensors:
  velodyne: {range_noise_m: 0.05, dropout: 0.3}
