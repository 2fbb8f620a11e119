"""Geometry, rigs, sweeps, samples and boxes, with no ROS and no CARLA."""
