"""Find an opaque occlusion without the network, which knows only rendered mud.

An occlusion stays constant while the scene moves. So do the sky, which is brighter or bluer, and the road
and the bonnet, which stay in the lower part of the frame.
"""

from collections import deque

import cv2
import numpy as np

from derain_ros.utils.arrays import Pixels

MAX_CHANGE_LEVEL = 2  # of an occluded cell's luma, over the probes
MOTION_LEVEL = 10
MAX_DETAIL_LEVEL = 2.5  # mean; mud is out of focus, unlike a wall or a bridge beside a stopped vehicle
MIN_MOVING_FRACTION = 0.2  # of the rest of the view
MIN_DAYLIGHT_LUMA = 70  # mean of the rest of the view; below it, a constant dark region is the night sky
MAX_LUMA = 150
MIN_BROWN_RATIO = 1.15  # of red to blue
MIN_BROWN_LUMA = 50  # of the region and of the rest of the view; a night sky over street lights is darker
MAX_RELATIVE_LUMA = 0.7  # against the rest of the view, for a region that is not brown
MIN_AREA_FRACTION = 0.05
MIN_UPPER_FRACTION = 0.03  # of the view, in the top 40% of the frame
_PROBE_COUNT = 3
_KERNEL = np.ones((9, 9), np.uint8)


class OcclusionDetector:
    def __init__(self, shape: tuple[int, int]) -> None:
        self._thumbnails: deque[Pixels] = deque(maxlen=_PROBE_COUNT)
        self._is_occluded: Pixels = np.zeros(shape, bool)

    def update(self, colors: Pixels, thumbnail: Pixels, is_counted: Pixels) -> Pixels:
        """Add a probe's RGB and luma cells, and return a boolean map of the occluded ones."""
        self._thumbnails.append(thumbnail)
        if len(self._thumbnails) < _PROBE_COUNT:
            return self._is_occluded
        change = np.ptp(np.stack(self._thumbnails), axis=0)
        is_constant = is_counted & (cv2.blur(change, (3, 3)) <= MAX_CHANGE_LEVEL) & (thumbnail <= MAX_LUMA)
        candidates = cv2.morphologyEx(is_constant.view(np.uint8), cv2.MORPH_OPEN, _KERNEL)
        _, labels, statistics, _ = cv2.connectedComponentsWithStats(candidates, connectivity=4)
        detail = cv2.absdiff(thumbnail, cv2.medianBlur(thumbnail, 5))
        view_area = np.count_nonzero(is_counted)
        self._is_occluded = self._is_occluded & is_constant  # needs no motion, so it survives a stop
        for label in np.flatnonzero(statistics[1:, cv2.CC_STAT_AREA] >= MIN_AREA_FRACTION * view_area) + 1:
            region = labels == label
            scene = is_counted & ~region
            upper_area = np.count_nonzero(region[: len(region) * 2 // 5])
            if upper_area < MIN_UPPER_FRACTION * view_area or not scene.any():
                continue
            if detail[region].mean() > MAX_DETAIL_LEVEL:
                continue
            red, _, blue = colors[region].mean(axis=0)
            luma, scene_luma = thumbnail[region].mean(), thumbnail[scene].mean()
            is_brown = red > MIN_BROWN_RATIO * blue and min(luma, scene_luma) >= MIN_BROWN_LUMA
            is_dark = luma < MAX_RELATIVE_LUMA * scene_luma and scene_luma >= MIN_DAYLIGHT_LUMA
            if (is_brown or is_dark) and np.mean(change[scene] > MOTION_LEVEL) >= MIN_MOVING_FRACTION:
                self._is_occluded |= region
        return self._is_occluded
