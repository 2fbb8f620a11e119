"""Builds tf2_msgs/TFMessage for the ROS wheels, which lack it.

The type's name and single field are all that the wire sees, so it is the same type as a real ROS's.
"""

import os
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from kitti_carla_ros.core.errors import KittiCarlaError

# Strings, not files: colcon must never find this package, which would shadow the full one.
_SOURCES = {
    "msg/TFMessage.msg": "geometry_msgs/TransformStamped[] transforms\n",
    "package.xml": """<package format="3">
  <name>tf2_msgs</name><version>0.0.0</version><description>TFMessage alone</description>
  <maintainer email="maintainers@kitti-carla.example">kitti_carla maintainers</maintainer>
  <license>MIT</license>
  <depend>geometry_msgs</depend>
  <member_of_group>rosidl_interface_packages</member_of_group>
</package>
""",
    "CMakeLists.txt": """cmake_minimum_required(VERSION 3.22)
project(tf2_msgs)
find_package(ament_cmake REQUIRED)
find_package(rosidl_default_generators REQUIRED)
find_package(geometry_msgs REQUIRED)
# The wheels' targets still name include folders of the machine that built them.
get_directory_property(imported IMPORTED_TARGETS)
foreach(target IN LISTS imported)
  get_target_property(folders ${target} INTERFACE_INCLUDE_DIRECTORIES)
  set(present "")
  foreach(folder IN LISTS folders)
    if(EXISTS "${folder}")
      list(APPEND present "${folder}")
    endif()
  endforeach()
  set_target_properties(${target} PROPERTIES INTERFACE_INCLUDE_DIRECTORIES "${present}")
endforeach()
rosidl_generate_interfaces(tf2_msgs msg/TFMessage.msg DEPENDENCIES geometry_msgs)
ament_package()
""",
}


def build_tf_message() -> None:
    """Installs into this Python's environment, beside the wheels."""
    prefix = sys.prefix
    environment = os.environ | {
        "AMENT_PREFIX_PATH": prefix,
        "PATH": sysconfig.get_path("scripts") + os.pathsep + os.environ.get("PATH", os.defpath),
    }
    definitions = {
        "CMAKE_PREFIX_PATH": prefix,
        "CMAKE_INSTALL_PREFIX": prefix,
        "Python3_EXECUTABLE": sys.executable,
        "PYTHON_EXECUTABLE": sys.executable,
        "BUILD_TESTING": "OFF",
    }
    with tempfile.TemporaryDirectory() as folder:
        for name, text in _SOURCES.items():
            Path(folder, name).parent.mkdir(exist_ok=True)
            Path(folder, name).write_text(text)
        for step in (
            ["-B", "build", *(f"-D{name}={value}" for name, value in definitions.items())],
            ["--build", "build", "--parallel", "2"],
            ["--install", "build"],
        ):
            done = subprocess.run(
                ["cmake", *step], cwd=folder, env=environment, capture_output=True, text=True
            )
            if done.returncode:
                raise KittiCarlaError(
                    f"{done.stderr[-2000:]}\ncould not build tf2_msgs. It needs g++, make and "
                    "Python's headers (apt install g++ make python3-dev), and a virtual "
                    "environment that you can write to, with no space in its path."
                )
