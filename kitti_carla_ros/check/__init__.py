"""Internal. Finding what is wrong with a KITTI folder."""
