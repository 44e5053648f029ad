"""The shipped generator, and the contract that every model file follows (docs/architecture.md)."""

import hashlib
import logging
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from derain_ros.utils.errors import ModelError

SHIPPED = Path(__file__).with_name("generator.onnx")
CONTRACT_VERSION = 2
PATCH_SIZE = 4  # k below; m is `Model.multiple`

INPUT = "frame"  # uint8 1×H×W×3, RGB
GATE = "gate"  # uint8 1×H/k×W/k: the strength for each patch, from 0 (unchanged) to 255
IMAGE = "image"  # uint8 1×H×W×3, RGB
MASK = "mask"  # uint8 1×H/k×W/k: 0 where the patch is unchanged
RAIN = "rain"  # uint8 1×H/k×W/k: 255 × the expected opacity of water, independent of the gate
PRESENCE = "presence"  # float32 1×H/m×W/m: the probability of rain in or next to the block
BLOCKED = "blocked"  # optional, float32 1×H/m×W/m: the probability that mud or a cover hides the block
GAIN = "gain"  # optional, uint8 1×H×W: 128 × the gain on detail that downscaling removed
ENCODER_OUTPUTS = (PRESENCE, BLOCKED)
OUTPUTS = (IMAGE, MASK, RAIN, *ENCODER_OUTPUTS)  # what a session can return

VERSION_KEY = "derain.contract"
MULTIPLE_KEY = "derain.multiple"
WORKING_SIDE_KEY = "derain.working_side"
DRY_SCORE_KEY = "derain.dry_score"
WET_SCORE_KEY = "derain.wet_score"
SOURCE_KEY = "derain.source"  # in an INT8 file: the digest of the fp32 file that it was quantized from
LINEAGE_KEY = "derain.lineage"  # optional: the origin of the weights, then each training run
RESEARCH_DATA_KEY = "derain.research_data"  # optional: "yes", "no" or "unknown"
DEFAULT_WORKING_SIDE = 448

# The required inputs and outputs of each contract version.
_TENSORS = {"1": ({INPUT}, {IMAGE, MASK}), "2": ({INPUT, GATE}, {IMAGE, MASK, RAIN, PRESENCE})}
_HINT = "export one with `derain-train export`, or omit the parameter to use the shipped model"

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Model:
    """A validated model file."""

    path: Path
    content: bytes = field(repr=False)
    metadata: dict[str, str]
    contract: int
    output_names: tuple[str, ...]
    multiple: int  # divides the height and the width of the network's input
    working_side: int  # frames are downscaled while their short side stays at least this long
    dry_score: float  # for a single frame, the rain scores between which strength ramps from 0 to 1
    wet_score: float

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.content).hexdigest()

    def load_int8_variant(self) -> "Model | None":
        """Return the INT8 file beside this one, unless it is absent, corrupt or made from other weights."""
        path = get_int8_path(self.path)
        if not path.exists():
            return None
        try:
            variant = load_model(path)
        except ModelError as error:
            _log.warning("ignoring the INT8 variant of %s: %s", self.path.name, error)
            return None
        return variant if variant.metadata.get(SOURCE_KEY) == self.digest else None


def parse_research_data(metadata: Mapping[str, str]) -> bool | None:
    """Return whether the weights descend from research data, or None if `metadata` does not say."""
    return {"yes": True, "no": False}.get(metadata.get(RESEARCH_DATA_KEY, ""))


def get_int8_path(path: Path) -> Path:
    return path.with_suffix(".int8.onnx")


def load_model(path: str | os.PathLike[str] | None = None) -> Model:
    """Read and validate a model file; None or "" selects the shipped one."""
    path = Path(path).expanduser() if path else SHIPPED
    try:
        content = path.read_bytes()
        proto = onnx.load_from_string(content)
        onnx.checker.check_model(proto)
    except OSError as error:
        raise ModelError(f"cannot read the model {path}: {error.strerror}; {_HINT}") from error
    except (DecodeError, ValueError, onnx.checker.ValidationError) as error:
        raise ModelError(f"the model {path} is corrupt or is not an ONNX file; {_HINT}") from error

    metadata = {entry.key: entry.value for entry in proto.metadata_props}
    version = metadata.get(VERSION_KEY, "")
    if version.isdecimal() and int(version) > CONTRACT_VERSION:
        raise ModelError(f"the model {path} follows contract version {version}; upgrade derain_ros to run it")
    try:
        return _parse_contract(path, content, proto.graph, metadata)
    except ValueError as error:
        raise ModelError(
            f"the model {path} does not follow the derain_ros model contract ({error}); {_HINT}"
        ) from error


def _parse_contract(path: Path, content: bytes, graph: onnx.GraphProto, metadata: dict[str, str]) -> Model:
    """Raise ValueError, naming the tensor or the metadata key, if the file violates its contract."""

    def parse_number(key: str, default: object = "") -> float:
        text = metadata.get(key, str(default))
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not 0 <= value < math.inf:
            raise ValueError(f"{key} is {text!r}")
        return value

    def parse_size(key: str, default: object = "", divisor: int = 1) -> int:
        value = parse_number(key, default)
        if value < 1 or value % divisor:
            raise ValueError(f"{key} is {value:g}, not a positive multiple of {divisor}")
        return int(value)

    version = metadata.get(VERSION_KEY, "")
    if version not in _TENSORS:
        raise ValueError(f"{VERSION_KEY} is {version!r}")
    required_inputs, required_outputs = _TENSORS[version]
    input_names = {tensor.name for tensor in graph.input}
    output_names = tuple(tensor.name for tensor in graph.output)
    if input_names != required_inputs:
        raise ValueError(f"the inputs are {sorted(input_names)}, not {sorted(required_inputs)}")
    if missing := required_outputs.difference(output_names):
        raise ValueError(f"the outputs {sorted(missing)} are missing")
    # A contract 1 graph contains its own dry threshold, so any positive score means full strength.
    is_legacy = version == "1"
    scores = (0.0, 0.0) if is_legacy else (parse_number(DRY_SCORE_KEY), parse_number(WET_SCORE_KEY))
    if scores[0] > scores[1]:
        raise ValueError(f"{DRY_SCORE_KEY} exceeds {WET_SCORE_KEY}")
    multiple = parse_size(MULTIPLE_KEY, divisor=1 if is_legacy else PATCH_SIZE)
    working_side = parse_size(WORKING_SIDE_KEY, DEFAULT_WORKING_SIDE)
    return Model(path, content, metadata, int(version), output_names, multiple, working_side, *scores)
