"""The contents of a bag, in MCAP's terms for all three storage formats."""

from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import NamedTuple

from derain_ros.messages.types import normalize_type_name

# Keys of `Channel.metadata`, as rosbag2 and `mcap convert` name them.
QOS_KEY, TYPE_HASH_KEY, MD5_KEY = "offered_qos_profiles", "topic_type_hash", "md5sum"


class Schema(NamedTuple):
    name: str  # as the bag spells it
    encoding: str = ""  # empty if the bag has no definition
    data: bytes = b""


@dataclass(eq=False)
class Channel:
    """An MCAP channel, a row of sqlite3's `topics` table, or a ROS 1 connection."""

    topic: str
    message_encoding: str  # "cdr", "ros1", or any other
    schema: Schema | None
    metadata: dict[str, str]
    message_count: int = 0

    @property
    def type_name(self) -> str:
        return normalize_type_name(self.schema.name) if self.schema else ""

    @property
    def is_ros1(self) -> bool:
        return self.message_encoding == "ros1"


class Record(NamedTuple):
    """One serialized message. Times are in nanoseconds."""

    channel: Channel
    log_time: int
    data: bytes
    publish_time: int = 0  # MCAP only, like `sequence`
    sequence: int = 0


# Whether a reader's caller needs the message of this channel and log time.
Selector = Callable[[Channel, int], bool]


class ChannelTable:
    """Gives equal channels of a bag's split files one identity. Equal channels of one file stay distinct."""

    def __init__(self) -> None:
        self._channels: dict[Hashable, Channel] = {}
        self._occurrences: Counter[Hashable] = Counter()

    @property
    def channels(self) -> list[Channel]:
        return list(self._channels.values())

    def intern_channel(self, channel: Channel, file_key: Hashable) -> Channel:
        key = channel.topic, channel.message_encoding, channel.schema, frozenset(channel.metadata.items())
        self._occurrences[key, file_key] += 1
        return self._channels.setdefault((key, self._occurrences[key, file_key]), channel)
