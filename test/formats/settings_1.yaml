# Made bag_1/ and bag_2/ with `kitti-carla record --config`. Never edit or regenerate any: users' files are like them.
format_version: 1
carla: embedded
frames: 2
vehicles: 2
cyclists: 0
pedestrians: 0
layouts: [odometry]
lidar: {channels: 8, points_per_second: 8000}
cameras: {width: 32, height: 16, depth: true}
simulation: {step_s: 0.02, settle_s: 0.1}
bag: {compress: true}
