# For `ros2 bag play BAG --qos-profile-overrides-path THIS_FILE`; see docs/live.md.
# The player keeps ten messages a topic, which at 1000 Hz is 10 ms. This keeps 1.5 s of what the
# accumulator needs. Change /kitti if the drive was recorded in another namespace.
/kitti/velodyne/slices: &every_tick
  history: keep_last
  depth: 1500
  reliability: reliable
  durability: transient_local
/kitti/ground_truth/odometry: *every_tick
/kitti/ground_truth/frames:
  history: keep_last
  depth: 15
  reliability: reliable
  durability: transient_local
