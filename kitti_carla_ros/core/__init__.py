"""Internal. Geometry, the rig, sweeps, boxes and sensor models: arrays in, arrays out."""
