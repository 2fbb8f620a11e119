# Source this after ROS's own setup file. It adds kitti_carla to ROS and `kitti-carla` to the PATH.
_kitti_carla="$(cd "$(dirname "${BASH_SOURCE[0]:-$0}")" >/dev/null && pwd)"
export AMENT_PREFIX_PATH="$_kitti_carla${AMENT_PREFIX_PATH:+:$AMENT_PREFIX_PATH}"
# Last, so that python3 and pip stay the system's.
export PATH="$PATH:$_kitti_carla/bin"
unset _kitti_carla
