"""KITTI's file formats: each reader beside its writer."""
