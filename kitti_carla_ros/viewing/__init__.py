"""Looking at a dataset: frame by frame in Rerun, or as one map of all its points."""
