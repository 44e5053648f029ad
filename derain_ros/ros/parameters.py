"""The parameter table, for the node and the launch files. Tests compare the YAML file and the docs to it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from derain_ros.inference.backends import BACKENDS, PRECISIONS
from derain_ros.inference.settings import MODES, StreamSettings
from derain_ros.messages.topics import split_transport
from derain_ros.utils.errors import DerainError

EXIT_CONFIG_ERROR = 2  # the node's exit status for an invalid parameter, which a restart would not fix
READY_LOG_PREFIX = "ready on"  # starts the log line that follows the loading of the model
INHERIT = "inherit"  # the default of a per-camera parameter: the node-wide value applies

_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


@dataclass(frozen=True)
class ParameterSpec:
    name: str
    default: Any
    description: str
    choices: tuple[Any, ...] = ()
    limits: tuple[float, float] | None = None
    dynamic: bool = False  # may be set at run time
    per_camera: bool = False  # also exists as cameras.<camera>.<name>; it is a field of StreamSettings
    is_override: bool = False  # this is such a parameter, so it also takes INHERIT

    @property
    def allowed_values(self) -> str:
        by_type = {bool: "true, false", list: "one topic or more", str: "a path"}
        if self.limits:
            text = f"{self.limits[0]} to {self.limits[1]}"
        else:
            text = ", ".join(map(str, self.choices)) or by_type[type(self.default)]
        return f"{text}, or {INHERIT}" if self.is_override else text

    def parse(self, given: Any) -> Any:
        """Convert a ROS parameter's value, or a launch argument's text, to this parameter's type."""
        if self.is_override and given == INHERIT:
            return INHERIT
        value_type, value = type(self.default), given
        if value_type is list:
            value = _parse_names(given)
        elif value_type is not str and isinstance(given, str):
            value = _parse_scalar(given)
        if value_type in (int, float):
            is_valid = type(value) in (int, float)
            is_valid = is_valid and (self.limits[0] <= value <= self.limits[1] if self.limits else True)
            is_valid = is_valid and (value_type is float or value % 1 == 0)
        else:
            is_valid = type(value) is value_type
        if not is_valid or (self.choices and value not in self.choices):
            raise DerainError(f"{self.name} cannot be {given!r}; it takes {self.allowed_values}")
        return value_type(value)

    def make_override(self, camera_name: str) -> "ParameterSpec":
        return replace(self, name=f"cameras.{camera_name}.{self.name}", is_override=True)


def _parse_scalar(text: str) -> bool | float | None:
    try:
        return float(text)
    except ValueError:
        return _BOOLEANS.get(text.strip().lower())


def _parse_names(given: Any) -> list[str] | None:
    """Accept a list, or the text `/a`, `/a,/b` or `[/a, /b]`."""
    if isinstance(given, str):
        given = given.strip("[] ").split(",")
    if not isinstance(given, list | tuple) or not all(isinstance(name, str) for name in given):
        return None
    return [stripped for name in given if (stripped := name.strip("'\" "))] or None


def _make_stream_spec(name: str, description: str, **constraints: Any) -> ParameterSpec:
    default = getattr(StreamSettings(), name)
    return ParameterSpec(name, default, description, dynamic=True, per_camera=True, **constraints)


_SPECS = (
    ParameterSpec("input_topics", ["camera/image_raw"], "Image or CompressedImage topics to derain."),
    ParameterSpec("model_path", "", "The generator's ONNX file; empty for the shipped one."),
    ParameterSpec("backend", "auto", "With auto, the first backend that works.", ("auto", *BACKENDS)),
    ParameterSpec("precision", "auto", "With auto, the fastest on the device.", ("auto", *PRECISIONS)),
    ParameterSpec("threads", 0, "CPU cores that inference may use; 0 is all of them.", limits=(0, 1024)),
    ParameterSpec("gpu_id", 0, "The CUDA device that TensorRT runs on.", limits=(0, 63)),
    ParameterSpec(
        "input_reliability",
        "auto",
        "The subscription's QoS; auto is reliable while every publisher is.",
        ("auto", "reliable", "best_effort"),
    ),
    ParameterSpec(
        "queue_size", 1, "Frames that may wait for each camera; the oldest is dropped.", limits=(1, 10_000)
    ),
    ParameterSpec(
        "timeout_ms",
        500,
        "A frame whose decoding and inference would take longer passes through.",
        limits=(1, 3_600_000),
        dynamic=True,
    ),
    ParameterSpec(
        "max_coverage",
        0.85,
        "Above this fraction of the view under water, the diagnostic warns that the lens is too wet.",
        limits=(0.0, 1.0),
        dynamic=True,
    ),
    _make_stream_spec("enabled", "False runs no inference: frames pass through."),
    _make_stream_spec(
        "mode", "With monitor, the lens state is reported and no pixel changes.", choices=MODES
    ),
    _make_stream_spec("sensitivity", "A higher value reacts to lighter rain.", limits=(0.0, 1.0)),
    _make_stream_spec("ignore_mask_path", "An image whose non-zero pixels are never changed or counted."),
    _make_stream_spec(
        "bit_depth", "Significant bits of 16-bit samples; 0 estimates them.", choices=(0, *range(9, 17))
    ),
)
PARAMETERS = {spec.name: spec for spec in _SPECS}
PER_CAMERA_PARAMETERS = [spec for spec in _SPECS if spec.per_camera]
LAUNCH_PARAMETERS = PARAMETERS | {"use_sim_time": ParameterSpec("use_sim_time", False, "Follow /clock.")}


@dataclass(frozen=True)
class CameraConfig:
    settings: StreamSettings
    timeout_ms: int
    queue_size: int
    input_reliability: str
    shares_cores: bool  # with other cameras


def derive_camera_names(input_topics: Sequence[str]) -> dict[str, str]:
    """Return each topic's name under `cameras.`: its namespace, plus its own name where that is ambiguous."""
    paths = {topic: split_transport(topic)[0].strip("~/").split("/") for topic in input_topics}
    camera_counts = Counter(tuple(path[:-1]) for path in paths.values())
    return {
        topic: ".".join(path[:-1] if len(path) > 1 and camera_counts[tuple(path[:-1])] == 1 else path)
        for topic, path in paths.items()
    }


def resolve_camera_config(values: Mapping[str, Any], camera_name: str) -> CameraConfig:
    """Combine the parsed node-wide values with one camera's overrides."""
    settings = {}
    for spec in PER_CAMERA_PARAMETERS:
        override = values[spec.make_override(camera_name).name]
        settings[spec.name] = values[spec.name] if override == INHERIT else override
    return CameraConfig(
        StreamSettings(**settings),
        values["timeout_ms"],
        values["queue_size"],
        values["input_reliability"],
        shares_cores=len(values["input_topics"]) > 1,
    )


def parse_launch_arguments(arguments: Mapping[str, str]) -> dict[str, Any]:
    """Return the parameters that these launch arguments set. An empty argument defers to the YAML file."""
    if "params_file" in arguments and not Path(arguments["params_file"]).is_file():  # launch would only warn
        raise DerainError(f"no parameter file at {arguments['params_file']!r}; check params_file")
    specs = LAUNCH_PARAMETERS.copy()
    for name in arguments:
        if name.startswith("cameras."):
            camera_name, _, setting = name.removeprefix("cameras.").rpartition(".")
            if PARAMETERS.get(setting) not in PER_CAMERA_PARAMETERS:
                names = ", ".join(spec.name for spec in PER_CAMERA_PARAMETERS)
                raise DerainError(f"{name} is unknown; a camera's parameters are {names}")
            specs[name] = PARAMETERS[setting].make_override(camera_name)
    return {name: spec.parse(arguments[name]) for name, spec in specs.items() if arguments.get(name)}


def should_respawn(exit_status: int) -> bool:
    return exit_status not in (0, EXIT_CONFIG_ERROR)
