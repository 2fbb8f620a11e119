"""What the nodes do, without ROS: the drive, the player, the recorder, and how they keep step."""
