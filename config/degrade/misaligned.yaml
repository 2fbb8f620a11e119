# An IMU whose clock and calibration are off, for the default rig. See docs/degrade.md.
format_version: 1
sensors:
  imu:
    time_offset_s: 0.02
    mount_error: {position_m: [0.05, 0, 0], rpy_deg: [0, 1, 2]}
