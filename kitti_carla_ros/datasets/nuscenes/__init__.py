"""What nuScenes fixes: its classes, its scene names and its map mask."""
