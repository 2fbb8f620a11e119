"""Internal. Geometry, rig, settings, sweeps and boxes: arrays in, arrays out."""
