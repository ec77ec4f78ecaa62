"""A regularizer that preserves fine contrast. Losses at existing keypoints do not penalize losing keypoints."""

from torch import Tensor

from dotmo.filters import blur, blur_stack
from dotmo.operators.bandpass import Bandpass
from dotmo.training.objectives.mapped import MappedPairs

REFERENCE = Bandpass(floor=0.1, smoothing=1.0, sigma=6.0, gain=1.7)


def _compute_log_contrasts(images: Tensor) -> list[Tensor]:
    """Return the mean log RMS contrast of a fine and of a medium DoG band."""
    blurred = blur_stack(images, (1.0, 1.6, 2.8, 4.5))
    bands = blurred[0] - blurred[1], blurred[2] - blurred[3]
    return [(blur(band.square(), 6.0) + 1e-5).log().mean() / 2 for band in bands]


def compute_spectrum_loss(pairs: MappedPairs) -> Tensor:
    """Penalize a fine band that is weaker than `REFERENCE`'s, absolutely or relative to the medium band."""
    reference_output = REFERENCE.map_relative(pairs.batch.near.normalized_luminance)
    fine, medium = _compute_log_contrasts(pairs.outputs[0])
    reference_fine, reference_medium = _compute_log_contrasts(reference_output)
    absolute_deficit = (reference_fine - fine).relu().square()
    return absolute_deficit + (reference_fine - reference_medium - fine + medium).relu().square()
