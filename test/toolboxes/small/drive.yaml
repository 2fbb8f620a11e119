# For `kitti-carla record`, after kitti_car.yaml: the drive that the small models train on.
carla: embedded
town: embedded-village
layouts: [object]
frames: 200
val_share: 0.25
vehicles: 25
cyclists: 30
pedestrians: 50
ego: {speed_kmh: 40, obey_lights: false}
simulation: {step_s: 0.1}
lidar:
  rotation_hz: 2    # so that samples differ
  columns: 700      # a third of KITTI's
  range_m: 24.0     # objects beyond get no points, and so are DontCare
