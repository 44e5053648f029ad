"""ros2 launch derain_ros derain.launch.py input_topics:=/front/image_raw,/rear/image_raw [rviz:=true]"""

from launch import LaunchDescription
from launch.actions import OpaqueFunction

from derain_ros.ros.launch_actions import (
    create_node_action,
    create_rviz_action,
    declare_arguments,
    declare_node_arguments,
)
from derain_ros.ros.launch_topics import list_rviz_remappings

ARGUMENTS = {"rviz": ("false", "Whether to show the first camera of the input_topics argument in RViz.")}


def create_actions(context):
    remappings = list_rviz_remappings(context.launch_configurations)
    return [create_node_action(context), create_rviz_action(context, "derain.rviz", remappings=remappings)]


def generate_launch_description():
    return LaunchDescription(
        [*declare_node_arguments(), *declare_arguments(ARGUMENTS), OpaqueFunction(function=create_actions)]
    )
