"""Internal. Tests a user's set-up, and names the cure for each problem."""
