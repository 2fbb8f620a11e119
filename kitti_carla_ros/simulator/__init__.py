"""Internal. The CARLA client side. CARLA's axes and tags end here."""
