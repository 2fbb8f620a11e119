"""Judges a KITTI folder from its files alone. `folder.check_folder` is the way in."""

import os

# Before NumPy loads: the matrices have three columns, on which BLAS threads only spin.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
