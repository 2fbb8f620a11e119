"""Judges a KITTI folder from its files alone. `folder.check_folder` is the way in."""
