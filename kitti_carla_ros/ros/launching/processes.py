"""The processes that a plan starts, the same under `ros2 launch` and `kitti-carla`."""

import json
import re
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from kitti_carla_ros.core.errors import KittiCarlaError
from kitti_carla_ros.ros.launching.specs import HANDED_SETTINGS, LaunchSpec, NodeSpec, Values, is_on
from kitti_carla_ros.ros.rviz import rviz_arguments
from kitti_carla_ros.settings.drive import Settings
from kitti_carla_ros.settings.rig import RigSettings

# Long enough to close a bag and restore a slow server.
_GRACE_S = 120.0
# A viewer has nothing to save, and RViz often hangs while it closes an Image display.
_VIEWER_GRACE_S = 3.0
# These name their topics before the drive starts, so that subscribers find them in time.
_READ_SWEEPS = ("accumulator", "detector", "kiss_icp")
_NAMESPACE = re.compile(r"/*([A-Za-z_]\w*(/[A-Za-z_]\w*)*)?/*", re.ASCII)


@dataclass(frozen=True)
class Process:
    package: str
    name: str
    namespace: str
    arguments: list[str]
    role: str  # as a NodeSpec's
    grace_s: float  # between the request to stop and the kill


def process_of(node: NodeSpec, namespace: str) -> Process:
    arguments = ["--ros-args"]
    for name, value in node.parameters.items():
        # ROS reads a value as YAML; quoted, it stays the text that the user typed.
        arguments += ["-p", f"{name}:={json.dumps(value, ensure_ascii=False)}"]
    grace_s = _VIEWER_GRACE_S if node.role == "viewer" else _GRACE_S
    return Process("kitti_carla", node.name, namespace, arguments, node.role, grace_s)


def _rig_of(source: Values) -> RigSettings:
    """The rig of the bag or the settings that a run's first node is given, or else the default."""
    if source.get("bag"):
        from kitti_carla_ros.recording.source import find_start, open_drive_bag

        if found := find_start(open_drive_bag(Path(source["bag"]))):
            return found[1].rig
    return Settings.model_validate_json(source.get(HANDED_SETTINGS, "{}")).rig


def processes_of(plan: LaunchSpec, values: Values) -> list[Process]:
    if not _NAMESPACE.fullmatch(values["namespace"]):
        raise KittiCarlaError(
            f"ROS does not allow the namespace {values['namespace']!r}. Use letters, digits and "
            "underscores, with no digit first, as in my_robot."
        )
    for name, value in values.items():
        if any("\ud800" <= character <= "\udfff" for character in value):
            raise KittiCarlaError(f"{name} {value!r} is not UTF-8, which ROS needs; rename it.")
    nodes = plan.nodes(values)
    rig = _rig_of(nodes[0].parameters)
    told = {"lidars": ",".join(rig.lidars)}
    nodes = [
        replace(n, parameters={**n.parameters, **told}) if n.name in _READ_SWEEPS else n
        for n in nodes
    ]
    processes = [process_of(node, values["namespace"]) for node in nodes]
    if is_on("rviz", values["rviz"]):
        if shutil.which("rviz2") is None:
            raise KittiCarlaError(
                "rviz2 is not on the PATH. Install it (sudo apt install ros-$ROS_DISTRO-rviz2), "
                "or use Foxglove."
            )
        arguments = rviz_arguments(plan.rviz_file, values["namespace"], rig)
        processes.append(Process("rviz2", "rviz2", "", arguments, "viewer", _VIEWER_GRACE_S))
    return processes
