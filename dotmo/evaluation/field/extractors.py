"""The SIFT extractors of `protocol=field`."""

from functools import cache, partial
from pathlib import Path

import cv2
import numpy as np

from dotmo.evaluation.cache import Arrays, hash_module_source, load_or_compute, make_cache_key
from dotmo.evaluation.field.matching import DESCRIPTOR_NORM
from dotmo.io.suffixes import JPEG_SUFFIXES
from dotmo.sfm.process import call_worker

OPENCV = "opencv"
# SiftGPU applies its limit of 8192 after adding second orientations, at about 1.15 features per location.
COLMAP_MAX_FEATURES = {"colmap": 8192, "colmap_gpu": 7100}
EXTRACTORS = (*COLMAP_MAX_FEATURES, OPENCV)


@cache
def get_colmap_build() -> str:
    """Return the version and CUDA support of pycolmap, for cache keys."""
    return call_worker("dotmo.sfm.colmap.two_view.get_build_info", about="pycolmap", remedy="reinstall it")


def decode_gray_with_opencv(image: np.ndarray, source_path: Path | None) -> np.ndarray:
    """Return what `cv2.imread` gives in gray mode. Its decoders round differently from `cv2.cvtColor`.

    Args:
        image: uint8 (H, W) or (H, W, 1|3) RGB pixels.
        source_path: The file that holds exactly these pixels, if there is one.

    Returns:
        uint8 (H, W): the luma plane of a JPEG source, or else the gray conversion of a PNG of `image`.
    """
    flags = cv2.IMREAD_GRAYSCALE | cv2.IMREAD_IGNORE_ORIENTATION
    if source_path and source_path.suffix.lower() in JPEG_SUFFIXES:
        luma = cv2.imdecode(np.fromfile(source_path, np.uint8), flags)
        if luma is not None and luma.shape == image.shape[:2]:
            return luma
    return np.asarray(cv2.imdecode(cv2.imencode(".png", np.atleast_3d(image)[..., ::-1])[1], flags))


def extract_opencv_sift(image: np.ndarray) -> Arrays:
    """Run `cv2.SIFT_create()` on a uint8 (H, W) image. Descriptors are RootSIFT, scaled as COLMAP's are."""
    keypoints, descriptors = cv2.SIFT.create().detectAndCompute(image, None)
    descriptors = descriptors if keypoints else np.zeros((0, 128), np.float32)
    root_descriptors = np.sqrt(descriptors / descriptors.sum(1, keepdims=True).clip(1))
    points = np.array([keypoint.pt for keypoint in keypoints]).reshape(-1, 2)
    return {"points": points, "descriptors": DESCRIPTOR_NORM * root_descriptors}


def extract_features(image: np.ndarray, extractor: str, path: Path, cache_directory: Path | None) -> Arrays:
    """Extract SIFT features, or read them from the cache.

    Args:
        image: uint8 pixels: (H, W) gray, or for COLMAP also (H, W, 1|3) RGB.
        extractor: One of `EXTRACTORS`.
        path: The image's file, for error messages.
        cache_directory: None disables the cache.

    Returns:
        `points`, (N, 2) in pixels, and `descriptors`, (N, 128) of norm `DESCRIPTOR_NORM`.
    """
    if extractor == OPENCV:
        key = make_cache_key(cv2.__version__, hash_module_source(__name__), image)
        return load_or_compute(cache_directory, key, partial(extract_opencv_sift, image))
    max_features = COLMAP_MAX_FEATURES[extractor]
    key = make_cache_key(get_colmap_build(), hash_module_source("dotmo.sfm.colmap.two_view"), max_features, image)

    def extract_colmap_sift() -> Arrays:
        remedy = "if memory ran out, lower protocol.workers"
        return call_worker("dotmo.sfm.colmap.two_view.extract_sift", image, max_features, about=path, remedy=remedy)

    return load_or_compute(cache_directory, key, extract_colmap_sift)
