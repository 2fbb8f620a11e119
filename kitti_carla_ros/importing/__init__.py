"""Internal. Other people's bags: finding the sensors, and making samples of their messages."""
