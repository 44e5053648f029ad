"""Names for the array types that cross module boundaries."""

from typing import Any

from numpy.typing import NDArray

Pixels = NDArray[Any]  # integer samples, H×W or H×W×C
Floats = NDArray[Any]  # floating-point samples, 0 to 1 for an image
