"""Exposure ratios from EXIF tags."""

import math
from collections.abc import Callable

from dotmo.io.exif import Metadata, suppress_metadata_errors

SATURATED_ISO = 65535  # The 16-bit ISO tag holds this value for any sensitivity at or above it.
_EXTENDED_ISO_TAGS = ("RecommendedExposureIndex", "StandardOutputSensitivity", "ISOSpeed")


def _read_positive(metadata: Metadata, name: str, convert: Callable[[float], float] = float) -> float | None:
    """Return None for a missing or invalid tag, such as the aperture 0 of a manual lens. ISO may be a list."""
    with suppress_metadata_errors():
        value = metadata[name]
        number = convert(float(value[0] if isinstance(value, tuple) else value))
        return number if 0 < number < math.inf else None
    return None


def _read_exposure_time(metadata: Metadata) -> float | None:
    apex_time = _read_positive(metadata, "ShutterSpeedValue", lambda stops: 2**-stops)
    return _read_positive(metadata, "ExposureTime") or apex_time


def _read_f_number(metadata: Metadata) -> float | None:
    apex_f_number = _read_positive(metadata, "ApertureValue", lambda stops: 2 ** (stops / 2))
    return _read_positive(metadata, "FNumber") or apex_f_number


def _read_iso(metadata: Metadata) -> float | None:
    iso = _read_positive(metadata, "ISOSpeedRatings")
    if iso not in (None, SATURATED_ISO):
        return iso
    return next(filter(None, (_read_positive(metadata, name) for name in _EXTENDED_ISO_TAGS)), None)


def compute_tagged_log_ratio(dark: Metadata, bright: Metadata) -> float | None:
    """Compute the ratio of two frames' exposures, time × ISO / f-number².

    Args:
        dark: Tags of the frame in the denominator.
        bright: Tags of the frame in the numerator.

    Returns:
        The natural logarithm of the ratio. None if a time is missing, or if only one frame has an ISO or an
        f-number. An ISO or f-number that both frames lack is assumed constant.
    """
    log_ratio = 0.0
    for read_factor, exponent in ((_read_exposure_time, 1), (_read_iso, 1), (_read_f_number, -2)):
        dark_value, bright_value = read_factor(dark), read_factor(bright)
        if dark_value and bright_value:
            log_ratio += exponent * (math.log(bright_value) - math.log(dark_value))
        elif dark_value or bright_value or read_factor is _read_exposure_time:
            return None
    return log_ratio
