"""Internal. The settings of a drive, and their files."""
