"""The parts of the `euroc` layout: its lenses, its descriptions and its states."""
