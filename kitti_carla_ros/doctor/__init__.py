"""The tests of `kitti-carla doctor`: the installation, the machine and a CARLA server."""
