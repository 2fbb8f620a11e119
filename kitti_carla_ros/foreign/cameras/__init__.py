"""Reads a bag's images, finds their calibration, and tests it against them."""
