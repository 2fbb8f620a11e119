"""A bag's images, and their calibration."""
