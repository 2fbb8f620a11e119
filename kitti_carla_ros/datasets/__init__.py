"""Internal. Writing samples into dataset layouts."""
