"""Internal. Other projects' odometry, behind one interface."""
