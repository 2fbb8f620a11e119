"""KITTI's benchmarks, scored on a CPU."""
