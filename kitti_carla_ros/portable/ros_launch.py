"""A plan as a description for `ros2 launch`."""

import signal

from launch.actions import DeclareLaunchArgument, OpaqueFunction, Shutdown
from launch.events.process import ProcessExited
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from kitti_carla_ros.portable.launcher import GRACE_S
from kitti_carla_ros.portable.plan import INTERRUPTED, NodeSpec, Plan, is_on
from kitti_carla_ros.portable.share import rviz_arguments
from launch import Action, LaunchContext, LaunchDescription


class _Supervisor:
    """launch alone would leave the others running, and exit with 0 whatever its nodes did."""

    def __init__(self, nodes: list[NodeSpec]) -> None:
        self._running = [node for node in nodes if node.role != "viewer"]
        self._failed: list[str] = []

    def exited(self, node: NodeSpec, event: ProcessExited, context: LaunchContext) -> list[Action]:
        if node not in self._running:
            return []
        self._running.remove(node)
        if event.returncode not in (0, INTERRUPTED, -signal.SIGINT):
            self._failed.append(node.name)
        if self._failed and not self._running:
            # The one way to give launch itself a status other than 0.
            raise RuntimeError(f"the {self._failed[0]} failed; its own message above says why")
        over = event.returncode or not any(other.role == "main" for other in self._running)
        return (
            [Shutdown(reason=f"the {node.name} ended")] if over and not context.is_shutdown else []
        )


def launch_description(plan: Plan) -> LaunchDescription:
    declarations = [
        DeclareLaunchArgument(name, default_value=argument.default, description=argument.help)
        for name, argument in plan.arguments.items()
    ]
    return LaunchDescription([*declarations, OpaqueFunction(function=_actions, args=[plan])])


def _actions(context: LaunchContext, plan: Plan) -> list[Action]:
    values = {name: context.launch_configurations[name] for name in plan.arguments}
    nodes = plan.nodes(values)
    supervisor = _Supervisor(nodes)
    actions = [
        Node(
            package="kitti_carla",
            executable=node.name,
            namespace=values["namespace"],
            parameters=[{k: ParameterValue(v, value_type=str) for k, v in node.parameters.items()}],
            output="screen",
            # By default launch kills a node 10 s after Ctrl-C, in the middle of closing its files.
            sigterm_timeout=str(GRACE_S),
            on_exit=lambda event, context, node=node: supervisor.exited(node, event, context),
        )
        for node in nodes
    ]
    if is_on(values["rviz"]):
        arguments = rviz_arguments(plan.rviz_file, values["namespace"])
        actions.append(Node(package="rviz2", executable="rviz2", arguments=arguments))
    return actions
