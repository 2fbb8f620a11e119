# For `kitti-carla record`: the drives that the shipped detector trained on. See docs/detector.md.
carla: embedded
layouts: [object]
frames: 100
val_share: 0
vehicles: 25
cyclists: 30
pedestrians: 50
ego: {speed_kmh: 40, obey_lights: false}
# The default LiDAR's rays, but half a second apart, so that samples differ. One of the five
# slices then covers the camera's whole view, at the camera's instant.
lidar: {rotation_hz: 2, points_per_second: 256000, effects: all, range_noise_m: 0.015}
simulation: {step_s: 0.1}
# Training needs the images only for occlusion. Difficulty levels mean nothing at this size.
cameras: {width: 348, height: 256}
