"""The largest frame that any interface accepts."""

from derain_ros.utils.errors import FrameError

MAX_SIDE = 16384
MAX_PIXELS = 8192 * 8192


def check_size(height: int, width: int) -> None:
    """Raise FrameError if the frame is empty, or exceeds MAX_SIDE or MAX_PIXELS."""
    if height < 1 or width < 1:
        raise FrameError(f"the frame is empty ({width}×{height}); it needs at least one pixel")
    if max(height, width) > MAX_SIDE or height * width > MAX_PIXELS:
        raise FrameError(
            f"the frame is {width}×{height}, past the limit of {MAX_PIXELS // 10**6} megapixels "
            f"and {MAX_SIDE} pixels a side; scale it down"
        )
