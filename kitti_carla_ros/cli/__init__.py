"""Internal. One module a command."""
