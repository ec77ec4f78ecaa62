"""Evaluation of a local image function in overlapping strips, which bounds its working memory."""

from collections.abc import Callable

from torch import Tensor

STRIP_PIXELS = 2**22
STRIP_ALIGNMENT = 16  # Strips keep the grid of 16×16 patches.
MIN_PADDED_SIDE = 64  # Filter padding and row buffers make a thinner image cost about as much as one of this side.
MAX_ROW_STRIP_ASPECT_RATIO = 4  # A wider image is split into column strips.


def map_in_strips(function: Callable[[Tensor], dict[str, Tensor]], image: Tensor, radius: int) -> dict[str, Tensor]:
    """Apply `function` to strips of about STRIP_PIXELS pixels and join the results.

    Args:
        function: Maps (B, 1, h, w) to named tensors of the same shape.
        image: (B, 1, H, W).
        radius: Receptive field radius of `function`, in pixels.

    Returns:
        The named (B, 1, H, W) results.
    """
    height, width = image.shape[-2:]
    dim, length, breadth = (3, width, height) if width > MAX_ROW_STRIP_ASPECT_RATIO * height else (2, height, width)
    max_length = STRIP_PIXELS // max(breadth, MIN_PADDED_SIDE)
    if length <= max_length:
        return function(image)
    halo = -(-radius // STRIP_ALIGNMENT) * STRIP_ALIGNMENT
    step = max(max_length // STRIP_ALIGNMENT * STRIP_ALIGNMENT, 4 * halo, STRIP_ALIGNMENT)
    results: dict[str, Tensor] = {}
    for start in range(0, length, step):
        count = min(step, length - start)
        padded_start = max(start - halo, 0)
        padded_stop = min(start + count + halo, length)
        for name, values in function(image.narrow(dim, padded_start, padded_stop - padded_start)).items():
            if name not in results:
                results[name] = values.new_empty(image.shape)
            results[name].narrow(dim, start, count).copy_(values.narrow(dim, start - padded_start, count))
    return results
