"""The `kitti-carla` command, with one module for each subcommand."""
