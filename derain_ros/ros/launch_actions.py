"""The actions that the launch files share."""

from collections.abc import Callable, Mapping
from typing import Any

from launch.actions import DeclareLaunchArgument, ExecuteProcess, TimerAction
from launch.conditions import IfCondition
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node

from derain_ros.ros.dds_profile import find_config_file, get_profile_environment
from derain_ros.ros.parameters import LAUNCH_PARAMETERS, parse_launch_arguments, should_respawn

RESPAWN_DELAY_S = 1.0


def declare_arguments(arguments: Mapping[str, tuple[str | None, str]]) -> list[DeclareLaunchArgument]:
    """`arguments` maps each name to its default, or None if it is required, and its description."""
    return [
        DeclareLaunchArgument(name, default_value=default, description=description)
        for name, (default, description) in arguments.items()
    ]


def declare_node_arguments(**defaults: str) -> list[DeclareLaunchArgument]:
    """Declare one argument for each parameter, and the node's name, namespace and parameter file."""
    arguments = {
        "params_file": (str(find_config_file("derain.yaml")), "The parameters; other arguments override it."),
        "namespace": ("", "The node's namespace."),
        "node_name": ("derain_node", "The node's name."),
    }
    for name, spec in LAUNCH_PARAMETERS.items():
        arguments[name] = (defaults.get(name, ""), f"{spec.description} Takes {spec.allowed_values}.")
    return declare_arguments(arguments)


def respawn_if_crashed(event: Any, context: Any) -> TimerAction | None:
    """Launch's own `respawn` would also retry an invalid parameter, without end."""
    if context.is_shutdown or not should_respawn(event.returncode):
        return None
    process = ExecuteProcess(
        cmd=event.cmd, cwd=event.cwd, env=event.env, output="screen", on_exit=respawn_if_crashed
    )
    return TimerAction(period=RESPAWN_DELAY_S, actions=[process])


def create_node_action(
    context: Any,
    executable: str = "derain_node",
    on_exit: Callable[[Any, Any], Any] = respawn_if_crashed,
    **options: Any,
) -> Node:
    """Return the node that the launch arguments describe."""
    arguments = context.launch_configurations
    return Node(
        package="derain_ros",
        executable=executable,
        name=arguments["node_name"],
        namespace=arguments["namespace"] or None,
        parameters=[arguments["params_file"], parse_launch_arguments(arguments)],
        output="screen",
        on_exit=on_exit,
        **options,
    )


def create_rviz_action(context: Any, config_name: str, *arguments: str, **options: Any) -> Node:
    """Return RViz with a file of config/. It starts only if the `rviz` argument is true."""
    return Node(
        package="rviz2",
        executable="rviz2",
        namespace=context.launch_configurations["namespace"] or None,
        arguments=["-d", str(find_config_file(config_name)), *arguments],
        additional_env=get_profile_environment(),
        condition=IfCondition(LaunchConfiguration("rviz")),
        output="screen",
        **options,
    )
