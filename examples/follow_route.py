"""Drives the ego along a route file by pure pursuit, with one Twist for each sweep.

    kitti-carla town --town embedded-city --route loop --route-length-m 400
    python examples/follow_route.py embedded-city_route.yaml &
    kitti-carla record --route embedded-city_route.yaml --control topic --lockstep-topic cmd_vel \\
        --vehicles 0 --cyclists 0 --frames 650

It steers by the true pose, and looks out for nobody. Put your estimator's pose in its place.
"""

import cmath
import math
import sys

import rclpy
import yaml
from geometry_msgs.msg import Twist
from nav_msgs.msg import Odometry
from rclpy.executors import ExternalShutdownException
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile

SPEED_MPS, CORNER_MPS, LOOK_AHEAD_M = 8.0, 5.0, 7.0
SWEEP_NS = 100_000_000


class FollowRoute(Node):
    def __init__(self, path: str) -> None:
        super().__init__("follow_route")
        with open(path) as file:
            self.waypoints = [complex(x, y) for x, y, *_ in yaml.safe_load(file)["waypoints"]]
        self.goal, self.sweep = 0, -1
        self.commands = self.create_publisher(Twist, "/kitti/cmd_vel", 10)
        # Transient local, so that no pose is missed while the nodes find each other.
        qos = QoSProfile(depth=500, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        self.create_subscription(Odometry, "/kitti/ground_truth/odometry", self.on_pose, qos)

    def on_pose(self, odometry: Odometry) -> None:
        stamp = odometry.header.stamp
        sweep = (stamp.sec * 10**9 + stamp.nanosec) // SWEEP_NS
        if sweep == self.sweep:
            return
        self.sweep = sweep
        at, q = odometry.pose.pose.position, odometry.pose.pose.orientation
        here, heading = complex(at.x, at.y), cmath.rect(1, 2 * math.atan2(q.z, q.w))
        while abs(self.waypoints[self.goal] - here) < LOOK_AHEAD_M:
            self.goal = (self.goal + 1) % len(self.waypoints)
        goal = (self.waypoints[self.goal] - here) / heading
        curvature = 2 * goal.imag / abs(goal) ** 2
        twist = Twist()
        twist.linear.x = SPEED_MPS if abs(curvature) < 0.02 else CORNER_MPS
        twist.angular.z = curvature * max(odometry.twist.twist.linear.x, twist.linear.x / 2)
        self.commands.publish(twist)


if __name__ == "__main__":
    rclpy.init()
    try:
        rclpy.spin(FollowRoute(sys.argv[1]))
    except (KeyboardInterrupt, ExternalShutdownException):
        sys.exit(0)
