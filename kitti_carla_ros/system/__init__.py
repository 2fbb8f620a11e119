"""Processes, signals, clocks, files and optional packages."""
