"""Messages as other people's drivers write them, turned into arrays."""
