"""The naming rule: `<namespace>/<name>` is derained into `<namespace>/derained/<name>`."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

# The suffixes that image_transport's plugins append to a base topic.
_TRANSPORTS = ("compressed", "zstd", "ffmpeg", "foxglove", "theora")


@dataclass(frozen=True)
class TopicNames:
    """The topics of one camera. `source_info` is an input, and the others are outputs."""

    source_info: str
    image: str
    compressed: str
    mask: str
    rain: str
    overlay: str
    coverage: str
    lens_state: str
    info: str


def split_transport(topic: str) -> tuple[str, str]:
    """Return the base topic and the transport: `/cam/image/zstd` gives `/cam/image` and `zstd`."""
    base, _, transport = topic.rpartition("/")
    return (base, transport) if base and transport in _TRANSPORTS else (topic, "")


def derive_topic_names(source: str) -> TopicNames:
    """Return the names for an image topic; `/cam/image_raw/compressed` has those of `/cam/image_raw`."""
    parent, slash, name = split_transport(source)[0].rpartition("/")
    namespace = f"{parent}{slash}derained/"
    return TopicNames(
        source_info=f"{parent}{slash}camera_info",
        image=f"{namespace}{name}",
        compressed=f"{namespace}{name}/compressed",
        mask=f"{namespace}{name}_mask",
        rain=f"{namespace}{name}_rain",
        overlay=f"{namespace}{name}_overlay",
        coverage=f"{namespace}rain_coverage",
        lens_state=f"{namespace}lens_state",
        info=f"{namespace}camera_info",
    )


def derive_camera_topics(sources: Iterable[str]) -> dict[str, TopicNames]:
    """Return each source's names. All but the first in a namespace prefix their reports with their name."""
    cameras: dict[str, TopicNames] = {}
    for source in sources:
        names = derive_topic_names(source)
        if any(names.coverage == other.coverage for other in cameras.values()):
            names = replace(
                names, coverage=f"{names.image}_rain_coverage", lens_state=f"{names.image}_lens_state"
            )
        cameras[source] = names
    return cameras


def is_derained(topic: str) -> bool:
    """Whether `topic` is in a namespace that the naming rule generates."""
    return "derained" in topic.split("/")[:-1]
