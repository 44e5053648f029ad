"""ros2 launch derain_ros lane_detection.launch.py input_topics:=/front/image_raw rviz:=true"""

from launch import LaunchDescription
from launch.actions import OpaqueFunction
from launch_ros.actions import Node

from derain_ros.ros.launch_actions import (
    create_node_action,
    create_rviz_action,
    declare_arguments,
    declare_node_arguments,
)
from derain_ros.ros.launch_topics import DEFAULT_CAMERA, describe_lane_nodes

ARGUMENTS = {
    "lane_model": ("", "An ONNX lane model; empty for the built-in detector."),
    "lane_output": ("", "Its output of per-class scores; empty if it has only one."),
    "rviz": ("false", "Whether to show the two streams side by side in RViz."),
    "camera_frame": ("camera", "The frame_id of the camera's images, for RViz to show the markers in."),
}


def create_actions(context):
    arguments = context.launch_configurations
    lane_nodes = [
        Node(
            package="derain_ros",
            executable="lane_node",
            namespace=arguments["namespace"] or None,
            output="screen",
            **options,
        )
        for options in describe_lane_nodes(arguments)
    ]
    rviz = create_rviz_action(context, "lanes.rviz", "-f", arguments["camera_frame"])
    return [create_node_action(context), *lane_nodes, rviz]


def generate_launch_description():
    return LaunchDescription(
        [
            *declare_node_arguments(input_topics=DEFAULT_CAMERA),
            *declare_arguments(ARGUMENTS),
            OpaqueFunction(function=create_actions),
        ]
    )
