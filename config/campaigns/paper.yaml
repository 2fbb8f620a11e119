# The KITTI-CARLA paper's dataset: 5,000 frames in each of seven towns, from its spawn points.
# Town06 and Town07 come with CARLA's additional maps.
format_version: 1
servers: [localhost:2000]
towns: [Town01, Town02, Town03, Town04, Town05, Town06, Town07]
weathers: [WetCloudyNoon]
spawn_points: {Town01: 23, Town02: 46, Town03: 0, Town04: 125, Town05: 53, Town06: 257, Town07: 62}
val_towns: [Town07]           # the paper has no split

settings:
  frames: 5000
  simulation: {step_s: 0.001}   # as in the paper; 0.01 needs a tenth of the ticks, and loses little
  vehicles: 50
  cyclists: 0
  pedestrians: 50
  layouts: [odometry, kitti_carla]
  cameras: {depth: true, semantic: true}
