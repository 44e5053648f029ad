"""ros2 launch derain_ros replay.launch.py bag:=DRIVE input_topics:=/front/image_raw [record:=DERAINED]"""

from launch import LaunchDescription
from launch.actions import OpaqueFunction

from derain_ros.ros.launch_actions import create_node_action, declare_arguments, declare_node_arguments

ARGUMENTS = {
    "bag": (None, "The bag to play."),
    "rate": ("1.0", "The highest speed, relative to real time; playback slows down to drop no frame."),
    "record": ("", "A new bag for the derained topics."),
}


def raise_on_failure(event, context):
    """Only an exception gives `ros2 launch` a non-zero exit status."""
    if event.returncode and not context.is_shutdown:
        raise RuntimeError(f"the replay failed with status {event.returncode}; its log names the cause")


def create_actions(context):
    values = context.launch_configurations
    arguments = [values["bag"], f"--rate={values['rate']}"]
    if values["record"]:
        arguments.append(f"--record={values['record']}")
    return [create_node_action(context, "replay_node", raise_on_failure, arguments=arguments)]


def generate_launch_description():
    return LaunchDescription(
        [
            *declare_arguments(ARGUMENTS),
            *declare_node_arguments(timeout_ms="600000", use_sim_time="true"),
            OpaqueFunction(function=create_actions),
        ]
    )
