"""A differentiable bilateral filter whose sigmas vary from pixel to pixel."""

from dotmo.bilateral.op import bilateral_filter, sparse_window
from dotmo.bilateral.reference import bilateral_reference

__all__ = ["bilateral_filter", "bilateral_reference", "sparse_window"]
