"""The settings of a drive, as files, flags and parameters."""
