"""What the nodes share: rclpy, parameters, viewers' messages and the launcher."""
