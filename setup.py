import os
import re
from glob import glob
from pathlib import Path

from setuptools import find_packages, setup

LOCK = Path(__file__).resolve().with_name("ros-wheels.lock")
ROS_WHEELS = re.findall(r"^ros-\S+", LOCK.read_text(), re.MULTILINE)
# Where the CARLA client has wheels. Elsewhere the rest installs without it.
WITH_CARLA = "sys_platform == 'linux' and platform_machine == 'x86_64' and python_version < '3.13'"
# Numba fails to import beside the old `coverage` that Ubuntu's colcon brings.
BESIDE_COLCON = ["coverage>=7.6.1"] if os.environ.get("ROS_DISTRO") else []

setup(
    name="kitti_carla",
    version="0.1.0",
    description="Turns the CARLA simulator, or any bag, into KITTI data through ROS 2",
    license="MIT",
    python_requires=">=3.10",
    packages=find_packages(include=["kitti_carla_ros*"]),
    package_data={"": ["py.typed", "*.jinja", "*.onnx", "*.pt"]},
    data_files=[
        ("share/ament_index/resource_index/packages", ["resource/kitti_carla"]),
        ("share/kitti_carla", ["package.xml", LOCK.name]),
        ("share/kitti_carla/launch", glob("launch/*.*")),
        ("share/kitti_carla/config", glob("config/*.*")),
        ("share/kitti_carla/config/campaigns", glob("config/campaigns/*.yaml")),
        ("share/kitti_carla/config/degrade", glob("config/degrade/*.yaml")),
        ("share/kitti_carla/config/rigs", glob("config/rigs/*.yaml")),
        ("share/kitti_carla/rviz", glob("rviz/*.rviz")),
        # launch looks for nodes here, where pip would never put a console script.
        ("lib/kitti_carla", glob("scripts/*")),
    ],
    install_requires=[
        *BESIDE_COLCON,
        f"carla>=0.9.15,<=0.9.16; {WITH_CARLA}",
        f"embreex>=4.4; {WITH_CARLA}",
        "filelock>=3.13",
        "fpng>=0.1",
        "isal>=1.6",
        "jinja2>=3.1",
        "lz4>=4",
        "matplotlib>=3.6",
        "mcap>=1.5",
        "msgpack>=1.0",
        "numba>=0.60",
        "numpy>=1.26",
        "opencv-python-headless>=4.8",
        "pillow>=9",
        "pydantic>=2.6",
        "pymap3d>=3.0.1",
        "pypng>=0.20220715",
        "pyyaml>=5",  # for rclpy, since the virtual environment does not see Ubuntu's packages
        "rosbags>=0.11.6,<0.12",
        "ruamel.yaml>=0.18",
        "scipy>=1.11",
        "shapely>=2.0",
        "tabulate>=0.9",
        "tqdm>=4.66",
        "zstandard>=0.22",
    ],
    extras_require={
        "ros": [*ROS_WHEELS, "catkin-pkg", "cmake>=3.22,<4"],  # those two build tf2_msgs
        "odometry": ["kiss-icp>=1.3,<2"],  # also all that rko_lio needs; see the Makefile
        "packets": ["velodyne-decoder>=3,<4"],
        "view": ["rerun-sdk>=0.47,<0.48"],  # its files open only in a viewer of a near version
        "foxglove": ["foxglove-sdk>=0.30"],
        "campaign": ["ray>=2.60,<3"],
        "detect": ["onnxruntime>=1.18"],
        "train": ["onnx", "onnxruntime>=1.18", "onnxscript", "torch>=2.6"],
        "wandb": ["wandb"],
        "bench": ["psutil"],
        "test": [
            "evo",
            "hypothesis",
            "plyfile",
            "psutil",
            "pykitti",
            "pytest>=8.4",
            "pytest-timeout",
            "pytest-xdist>=3.8",
            # What TrackEval and the nuScenes devkit need; see the Makefile.
            "cachetools",
            "pyquaternion",
            "scikit-learn",
            "pycocotools",
        ],
        "lint": ["import-linter>=2.15", "mypy", "ruff"],
    },
    entry_points={"console_scripts": ["kitti-carla = kitti_carla_ros.cli.main:main"]},
    zip_safe=False,
)
