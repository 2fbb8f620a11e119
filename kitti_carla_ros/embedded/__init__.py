"""The embedded server: a CPU simulator that speaks CARLA 0.9.16's wire protocol."""
