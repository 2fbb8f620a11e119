"""Route planning, route following and the ego's controller, with no CARLA in them."""
