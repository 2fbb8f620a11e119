"""CARLA's remote calls and data streams."""
