# One loop under five conditions, to see what each does to an estimator. It needs no CARLA.
format_version: 2
towns: [embedded-city]
val_share: 0

conditions:
  empty: {vehicles: 0, cyclists: 0, pedestrians: 0}
  traffic:
  fast: {vehicles: 0, cyclists: 0, pedestrians: 0, ego: {speed_kmh: 50}}
  fog: {weather: {preset: CloudyNoon, fog_density: 60}}
  noisy: {lidar: {range_noise_m: 0.03, dropout: 0.2}}

settings:
  route: loop
  route_length_m: 800
  laps: 1
  layouts: [odometry, raw]    # raw has the sweeps as measured, for `kitti-carla odometry`
  stand_s: 3
  simulation: {step_s: 0.01}
