# objects.yaml in the embedded server's towns. It needs no CARLA, and its data is not CARLA's.
format_version: 1
towns: [embedded-city, embedded-suburb, embedded-hills]
weathers: [ClearNoon, CloudyNoon, WetNoon, SoftRainSunset, ClearSunset]
seeds: [0, 1, 2]
spawn_points:                 # one for each of a town's fifteen drives, so that no two are alike
  embedded-city: &starts [0, 3, 6, 9, 12, 15, 18, 21, 24, 27, 30, 33, 36, 39, 42]
  embedded-suburb: *starts
  embedded-hills: *starts
val_share: 0.2

settings:
  frames: 1125
  object_stride: 5
  vehicles: 8                 # parked cars are labelled too
  cyclists: 25
  pedestrians: 10
  layouts: [object]
  simulation: {step_s: 0.01}  # ten slices a sweep: these scans are de-skewed anyway
