"""Scores for odometry, detection, segmentation and tracking."""
