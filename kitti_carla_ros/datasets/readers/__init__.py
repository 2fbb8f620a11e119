"""The one way to read a KITTI folder: the search, a reader for each layout, and `Dataset`."""
