"""The chance that a voxel of the DoG holds an extremum once a small random slope is added (Kac and Rice).

The formulas are plain arithmetic, so that torch, numba and Triton all run them.
"""

from typing import Any

from numba.extending import register_jitable

SLOPE_NOISE = 0.18  # Its bound across the image, in responses per sigma,
SCALE_NOISE = 0.036  # and in responses per level.
EDGE_LIMIT = 10 / 11**2  # SIFT's, on the Hessian's determinant over its squared trace.
LEAST_CHANCE = 0.03

_AXES = ((0, 0, 1), (0, 1, 0), (1, 0, 0))  # x, y and scale as (level, row, column) steps.
STENCIL = (
    (0, 0, 0),
    *(tuple(sign * step for step in axis) for sign in (-1, 1) for axis in _AXES),
    *(
        tuple(a * p + b * q for p, q in zip(_AXES[i], _AXES[j]))
        for i, j in ((0, 1), (0, 2), (1, 2))
        for a, b in ((-1, -1), (1, 1), (-1, 1), (1, -1))
    ),
)


@register_jitable
def _positive(x: Any) -> Any:
    return (x + abs(x)) / 2


@register_jitable
def _soft_sign(x: Any) -> Any:
    """Smoothly from -1 at -1 to 1 at 1."""
    x = (abs(x + 1) - abs(x - 1)) / 2
    return x * (1.5 - 0.5 * x * x)


@register_jitable
def hessian(drops: Any) -> tuple[Any, ...]:
    """xx, yy, ss, xy, xs, ys and the determinant, from how far each point of STENCIL is below the first."""
    xx = _positive(drops[1] + drops[4]) + 1e-3
    yy = _positive(drops[2] + drops[5]) + 1e-3
    ss = _positive(drops[3] + drops[6]) + 1e-3
    # Diagonal differences read low on a narrow peak, which would let diagonal ridges pass for blobs.
    xy = (drops[7] + drops[8] - drops[9] - drops[10]) * (0.25 + 0.035 * (xx + yy))
    xs = (drops[11] + drops[12] - drops[13] - drops[14]) / 4
    ys = (drops[15] + drops[16] - drops[17] - drops[18]) / 4
    return xx, yy, ss, xy, xs, ys, _positive(ss * (xx * yy - xy * xy) - xx * ys * ys - yy * xs * xs + 2 * xy * xs * ys)


@register_jitable
def extremum_chance(drops: Any, curvatures: Any, sigma: Any, softness: float) -> Any:
    """`drops` are in units of the voxel's own response. As `softness` goes to 0, SIFT's tests return."""
    xx, yy, ss, xy, _, _, determinant = curvatures
    across, along = sigma / (softness * SLOPE_NOISE), 1 / (softness * SCALE_NOISE)
    on_x = _positive(_soft_sign(drops[1] * across) + _soft_sign(drops[4] * across))
    on_y = _positive(_soft_sign(drops[2] * across) + _soft_sign(drops[5] * across))
    on_scale = _positive(_soft_sign(drops[3] * along) + _soft_sign(drops[6] * along))
    no_edge = 1 + _soft_sign(((xx * yy - xy * xy) / ((xx + yy) * (xx + yy)) - EDGE_LIMIT) / (0.055 * softness))
    # A slanted peak is highest along all three axes at several voxels; the determinant counts it once.
    return on_x * on_y * on_scale * no_edge * determinant / (16 * xx * yy * ss)
