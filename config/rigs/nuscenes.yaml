# A rig like nuScenes': a 32-beam LiDAR at 20 Hz, whose x points to the right, and six cameras.
# nuScenes measures from the rear axle, and base_link is 1.4 m ahead of that. Its cameras run at
# 12 Hz; these run with the LiDAR.
format_version: 2

sensors:
  top:
    type: lidar
    model: velodyne-hdl32e
    rotation_hz: 20
    range_m: 70
    position_m: [-0.46, 0, 1.84]
    rpy_deg: [0, 0, -90]
    range_noise_m: 0.015
    effects: all
  front:       {type: camera, width: 1600, height: 900, fx: 1266, position_m: [0.30, 0, 1.65]}
  front_right: {type: camera, width: 1600, height: 900, fx: 1266, position_m: [0.15, -0.6, 1.65], rpy_deg: [0, 0, -55]}
  back_right:  {type: camera, width: 1600, height: 900, fx: 1266, position_m: [-0.38, -0.6, 1.65], rpy_deg: [0, 0, -110]}
  back:        {type: camera, width: 1600, height: 900, fx: 809, position_m: [-1.37, 0, 1.65], rpy_deg: [0, 0, 180]}
  back_left:   {type: camera, width: 1600, height: 900, fx: 1266, position_m: [-0.38, 0.6, 1.65], rpy_deg: [0, 0, 110]}
  front_left:  {type: camera, width: 1600, height: 900, fx: 1266, position_m: [0.15, 0.6, 1.65], rpy_deg: [0, 0, 55]}
  imu: {type: imu, position_m: [-1.4, 0, 0.4], rate_hz: 100}

layouts: [nuscenes]
object_stride: 10             # key frames at 2 Hz, with the sweeps between them
