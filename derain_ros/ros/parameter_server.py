"""Declares the node's parameters, validates changes to them, and restores those changes after a crash."""

import os
from collections.abc import Callable
from difflib import get_close_matches
from typing import Any

from rcl_interfaces.msg import FloatingPointRange, IntegerRange, ParameterDescriptor, SetParametersResult
from rclpy.exceptions import InvalidParameterValueException
from rclpy.node import Node
from rclpy.parameter import Parameter

from derain_ros.inference.lens.ignore_mask import load_ignore_mask
from derain_ros.ros.crash_state import SavedParameters
from derain_ros.ros.parameters import (
    INHERIT,
    PARAMETERS,
    PER_CAMERA_PARAMETERS,
    CameraConfig,
    ParameterSpec,
    derive_camera_names,
    resolve_camera_config,
)
from derain_ros.utils.errors import DerainError


class ParameterServer:
    """An invalid value raises DerainError at start, and is rejected with the same message at run time."""

    def __init__(self, node: Node) -> None:
        self.values: dict[str, Any] = {}
        self.on_change: Callable[[], None] = lambda: None
        self._node = node
        self._specs: dict[str, ParameterSpec] = {}
        for spec in PARAMETERS.values():
            self._declare_parameter(spec)
        self._camera_names = derive_camera_names(self.values["input_topics"])
        for camera_name in dict.fromkeys(self._camera_names.values()):
            for spec in PER_CAMERA_PARAMETERS:
                self._declare_parameter(spec.make_override(camera_name))
        identity = (os.environ.get("ROS_DOMAIN_ID"), node.get_fully_qualified_name(), self.values)
        self.saved = SavedParameters(identity)
        node.add_on_set_parameters_callback(self._on_set_parameters)

    def get_camera_config(self, input_topic: str) -> CameraConfig:
        return resolve_camera_config(self.values, self._camera_names[input_topic])

    def restore_saved_values(self) -> None:
        for name, value in self.saved.load().items():
            result = self._node.set_parameters([Parameter(name, value=value)])[0]
            outcome = "restored" if result.successful else f"not restored ({result.reason})"
            self._node.get_logger().warning(f"{name} was set to {value!r} before the node crashed: {outcome}")

    def warn_of_unknown_parameters(self) -> None:
        """They are not errors, because a parameter file may be shared with other nodes."""
        for name in sorted(self._node._parameter_overrides):
            if not self._node.has_parameter(name):
                matches = [each for each in self._specs if each == f"cameras.{name}"]
                matches += get_close_matches(name.lower(), self._specs, 1, 0.75)
                hint = f"; did you mean {matches[0]}?" if matches else ""
                self._node.get_logger().warning(f"ignoring the unknown parameter {name!r}{hint}")

    def _declare_parameter(self, spec: ParameterSpec) -> None:
        descriptor = ParameterDescriptor(
            description=spec.description,
            additional_constraints=spec.allowed_values,
            read_only=not spec.dynamic,
            dynamic_typing=True,  # `parse` accepts 1 for 1.0, and one topic for a list of them
        )
        if spec.limits:
            bounds = {"from_value": spec.limits[0], "to_value": spec.limits[1]}
            if isinstance(spec.default, int):
                descriptor.integer_range = [IntegerRange(**bounds)]
            else:
                descriptor.floating_point_range = [FloatingPointRange(**bounds)]
        default = INHERIT if spec.is_override else spec.default
        try:
            value = self._node.declare_parameter(spec.name, default, descriptor).value
        except InvalidParameterValueException as error:
            raise DerainError(f"{spec.name} is out of range; it takes {spec.allowed_values}") from error
        self._specs[spec.name] = spec
        self.values[spec.name] = self._parse_value(spec.name, value)

    def _parse_value(self, name: str, given: Any) -> Any:
        value = self._specs[name].parse(given)
        if name.endswith("ignore_mask_path") and value not in ("", INHERIT):
            load_ignore_mask(value)
        return value

    def _on_set_parameters(self, parameters: list[Parameter]) -> SetParametersResult:
        try:
            changes = {
                each.name: self._parse_value(each.name, each.value)
                for each in parameters
                if each.name in self._specs
            }
        except DerainError as error:
            return SetParametersResult(successful=False, reason=str(error))
        if changes:
            self.saved.update(changes)
            self.values = self.values | changes
            self.on_change()
        return SetParametersResult(successful=True)
