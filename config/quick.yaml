# For a real CARLA server, where the number of ticks is what you wait for: a tenth of the ticks.
# Points keep their own times, also on moving objects, and poses their 1000 Hz.
# docs/carla.md says what differs.
simulation:
  step_s: 0.01
