"""An atan2 in plain arithmetic, which kernels can run on many values at once."""

from typing import Any


def turns_of(dy: Any, dx: Any) -> Any:
    """From -1/2 to 1/2, within 2e-6."""
    smaller = min(abs(dx), abs(dy))
    slope = smaller / (abs(dx) + abs(dy) - smaller + 1e-30)
    square = slope * slope
    tail = 0.02867033 + square * (-0.01354934 + square * 0.00331601)
    turns = slope * (0.15913362 + square * (-0.05256880 + square * tail))
    turns += (abs(dy) > abs(dx)) * (0.25 - 2.0 * turns)
    turns += (dx < 0.0) * (0.5 - 2.0 * turns)
    return turns - (dy < 0.0) * (2.0 * turns)
