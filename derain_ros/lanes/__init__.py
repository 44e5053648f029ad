"""Example lane detectors, to show and to measure the gain from deraining (docs/lanes.md)."""

from derain_ros.lanes.classical import ClassicalDetector
from derain_ros.lanes.learned import OnnxDetector
from derain_ros.lanes.result import Detector, Lanes, draw_lanes

__all__ = ["ClassicalDetector", "Detector", "Lanes", "OnnxDetector", "draw_lanes"]
