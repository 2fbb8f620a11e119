# paper.yaml in the embedded server's four towns. It needs no CARLA, and its data is not CARLA's.
format_version: 1
towns: [embedded-city, embedded-suburb, embedded-highway, embedded-hills]
weathers: [WetCloudyNoon]
val_towns: [embedded-hills]

settings:
  frames: 5000
  vehicles: 50
  cyclists: 0
  pedestrians: 50
  layouts: [odometry, kitti_carla]
  cameras: {depth: true, semantic: true}
