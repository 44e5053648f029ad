"""How the launch files connect RViz and the lane nodes to the first camera. Does not import launch."""

from collections.abc import Mapping
from dataclasses import astuple
from typing import Any

from derain_ros.messages.topics import derive_topic_names
from derain_ros.ros.parameters import PARAMETERS, parse_launch_arguments

DEFAULT_CAMERA = PARAMETERS["input_topics"].default[0]


def get_first_camera(arguments: Mapping[str, str]) -> str:
    return parse_launch_arguments(arguments).get("input_topics", [DEFAULT_CAMERA])[0]


def list_rviz_remappings(arguments: Mapping[str, str]) -> list[tuple[str, str]]:
    """Map the topics of config/derain.rviz, which are the default camera's, to the first camera's."""
    cameras = (f"/{DEFAULT_CAMERA}", get_first_camera(arguments))
    default_names, names = (astuple(derive_topic_names(camera)) for camera in cameras)
    return list(zip(default_names, names, strict=True))


def describe_lane_nodes(arguments: Mapping[str, str]) -> list[dict[str, Any]]:
    """Return the name, remappings and parameters of a node on the raw topic, and of one on the derained."""
    camera = get_first_camera(arguments)
    parameters = {
        "model_path": arguments.get("lane_model", ""),
        "model_output": arguments.get("lane_output", ""),
        "use_sim_time": parse_launch_arguments(arguments).get("use_sim_time", False),
    }
    return [
        {"name": name, "remappings": [("image", topic)], "parameters": [parameters]}
        for name, topic in (("lanes_raw", camera), ("lanes_derained", derive_topic_names(camera).image))
    ]
