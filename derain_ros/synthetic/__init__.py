"""Rendered scenes, rain and mud, for training, the demo and the tests."""

from derain_ros.synthetic.drops import DROP_KINDS, add_drops
from derain_ros.synthetic.mud import add_mud
from derain_ros.synthetic.streaks import add_streaks

__all__ = ["DROP_KINDS", "add_drops", "add_mud", "add_streaks"]
