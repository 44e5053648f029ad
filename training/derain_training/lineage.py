"""What a model descends from. It is stored in the metadata of checkpoints, weights and ONNX files."""

from collections.abc import Mapping
from dataclasses import dataclass

from derain_ros.model import LINEAGE_KEY, RESEARCH_DATA_KEY, parse_research_data

_SEPARATOR = " -> "


@dataclass(frozen=True)
class Lineage:
    history: str  # the origin of the weights, then each training run
    has_research_data: bool | None  # None: unknown

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, str]) -> "Lineage":
        return cls(metadata.get(LINEAGE_KEY, "unknown weights"), parse_research_data(metadata))

    def to_metadata(self) -> dict[str, str]:
        research_data = {True: "yes", False: "no", None: "unknown"}[self.has_research_data]
        return {LINEAGE_KEY: self.history, RESEARCH_DATA_KEY: research_data}

    def add_run(self, description: str, has_research_data: bool = False) -> "Lineage":
        """Return the lineage after a training run. Training never removes research data from weights."""
        return Lineage(self.history + _SEPARATOR + description, has_research_data or self.has_research_data)


RANDOM_WEIGHTS = Lineage("random weights", False)
SHIPPED_WEIGHTS = Lineage("the weights shipped with derain_ros", True)
