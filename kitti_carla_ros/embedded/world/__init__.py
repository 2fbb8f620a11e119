"""The towns, their actors and their motion."""
