"""A check that a scene's frames are aligned, by phase correlation of their edges."""

from collections.abc import Sequence

import cv2
import numpy as np

TOLERANCE_PX = 3.0
MIN_PEAK_SIGNIFICANCE = 9.0  # In standard deviations of the correlation surface; unrelated frames give 4 to 6.


def compute_edge_spectrum(frame: np.ndarray) -> np.ndarray:
    """Return the whitened spectrum of doubled gradient angles, which are invariant to lighting and contrast sign."""
    log = cv2.GaussianBlur(np.log(frame + 0.05), (0, 0), 1.2)
    gradient = cv2.Sobel(log, cv2.CV_32F, 1, 0) + 1j * cv2.Sobel(log, cv2.CV_32F, 0, 1)
    edges = gradient**2 / (np.abs(gradient) ** 2 + 0.01)
    spectrum = np.fft.fft2(edges * np.outer(*map(np.hanning, frame.shape)).astype(np.float32) ** 0.25)
    return spectrum / (np.abs(spectrum) + 1e-6)


def _estimate_shift(spectrum0: np.ndarray, spectrum1: np.ndarray) -> float:
    """Return the shift in pixels between the frames of two spectra, or infinity if there is no significant peak."""
    correlation = np.fft.fftshift(np.fft.ifft2(spectrum0 * spectrum1.conj()).real)
    correlation = cv2.GaussianBlur(correlation, (0, 0), 1.0)
    peak = np.unravel_index(correlation.argmax(), correlation.shape)
    offset = float(np.linalg.norm(np.array(peak) - np.array(correlation.shape) // 2))
    # Hard light on a textureless object leaves a weak peak, but a spurious peak is unlikely to be at zero shift.
    return offset if offset <= TOLERANCE_PX or correlation.max() > MIN_PEAK_SIGNIFICANCE * correlation.std() else np.inf


def find_misaligned_frame(frames: Sequence[np.ndarray]) -> tuple[int, str] | None:
    """Find a frame that no chain of aligned pairs connects to the first frame.

    Args:
        frames: (H, W) normalized luminance images of one size.

    Returns:
        The frame's index and a description of the misalignment, or None if all frames are aligned.
    """
    spectra = [compute_edge_spectrum(frame) for frame in frames]
    min_shifts = dict.fromkeys(range(1, len(frames)), np.inf)
    aligned_indices = [0]
    for anchor in aligned_indices:
        for index in list(min_shifts):
            min_shifts[index] = min(min_shifts[index], _estimate_shift(spectra[anchor], spectra[index]))
            if min_shifts[index] <= TOLERANCE_PX:
                aligned_indices.append(index)
                del min_shifts[index]
    if not min_shifts:
        return None
    index, offset = next(iter(min_shifts.items()))
    misaligned_index = 0 if len(aligned_indices) == 1 and len(frames) > 2 else index
    return misaligned_index, "no structure in common" if np.isinf(offset) else f"shifted by {offset:.0f} px"
