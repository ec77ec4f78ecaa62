"""Loading, tone mapping and feature extraction of one image of a set."""

from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from dotmo.api import load
from dotmo.data.warps import is_visible
from dotmo.errors import InputError
from dotmo.evaluation.cache import Arrays
from dotmo.evaluation.field.cameras import Camera, get_camera_path, read_camera
from dotmo.evaluation.field.extractors import OPENCV, decode_gray_with_opencv, extract_features
from dotmo.evaluation.field.frame_warp import FrameWarp, encode_as_stored, scale_stored_image
from dotmo.evaluation.field.sets import SURVEY, FieldSet
from dotmo.evaluation.protocol import Method, encode_srgb_255
from dotmo.features.extractor import MIN_IMAGE_SIZE
from dotmo.geometry.homography import project
from dotmo.io.read import read_image

THUMBNAIL_SIZE = 700


@dataclass
class ExtractedView:
    """The features of one image, after warping and tone mapping."""

    features: Arrays  # Without the masked keypoints
    to_source: np.ndarray  # (3, 3) homography from the view's pixels to the file's
    source_size: tuple[int, int]  # Width and height of the file
    camera: Camera | None
    thumbnail: np.ndarray  # uint8 gray
    thumbnail_scale: float  # Thumbnail pixels per view pixel


@dataclass(frozen=True)
class ExtractionSettings:
    extractor: str
    survey_size: int | None  # The longest side that surveys are downsampled to, in pixels.
    cache_directory: Path | None


def _read_validated_camera(path: Path, size: tuple[int, int]) -> Camera:
    camera = read_camera(path)
    if camera.size not in ((), size):
        raise InputError(
            f"{get_camera_path(path)}: has size {camera.size[0]:g}×{camera.size[1]:g}, expected {size[0]}×{size[1]} "
            "as in the image; scale K and the size to it"
        )
    return camera


def _read_mask(path: Path, size: tuple[int, int]) -> np.ndarray:
    mask = read_image(path).pixels.max(2) > 0
    if mask.shape[::-1] != size:
        raise InputError(
            f"{path}: has size {mask.shape[1]}×{mask.shape[0]}, expected {size[0]}×{size[1]}; "
            "the mask and all images of a set must have one size"
        )
    return mask


def extract_view(
    image_set: FieldSet, index: int, method: Method, frame_warp: FrameWarp | None, settings: ExtractionSettings
) -> ExtractedView:
    """Read, warp and map one image of a set, and extract its features.

    Args:
        image_set: The set.
        index: The image's index in it.
        method: The operator to apply.
        frame_warp: The random homography to apply first, if any.
        settings: The extractor and its input size.

    Returns:
        The features and the camera, both in the pixels of the warped or downsampled image.
    """
    path = image_set.paths[index]
    source = read_image(path)
    linear = source.pixels
    size = (linear.shape[1], linear.shape[0])
    if min(size) < MIN_IMAGE_SIZE:
        raise InputError(f"{path}: {size[0]}×{size[1]} is too small to match; remove it from the set")
    camera = _read_validated_camera(path, size) if image_set.kind == SURVEY else None
    mask = _read_mask(image_set.mask_path, size) if image_set.mask_path else None
    if method.operator is None and not source.is_display_referred and encode_as_stored(linear).dtype != np.uint8:
        # Linear values have an arbitrary scale. Clipped at 1, they would make the baseline black or white.
        method = replace(method, operator=load("exposure"))
    del source
    to_source = np.eye(3)
    if frame_warp:
        linear, to_source = frame_warp.apply(linear)
    elif camera and settings.survey_size and settings.survey_size < max(size):
        linear, scaling = scale_stored_image(encode_as_stored(linear), settings.survey_size / max(size))
        camera = replace(camera, intrinsics=scaling @ camera.intrinsics, size=linear.shape[1::-1])
        to_source = np.linalg.inv(scaling)
    # An untouched file keeps its colors, since each extractor has its own gray conversion.
    image = encode_srgb_255(linear).round().astype(np.uint8) if method.operator is None else method.map_image(linear)
    del linear  # The extractor needs the memory.
    if settings.extractor == OPENCV and method.operator is None:
        image = decode_gray_with_opencv(image, path if np.array_equal(to_source, np.eye(3)) else None)
    features = extract_features(image, settings.extractor, path, settings.cache_directory)
    if mask is not None:
        is_unmasked = is_visible(project(to_source, features["points"]), mask)
        features = {name: values[is_unmasked] for name, values in features.items()}
    scale = min(1.0, THUMBNAIL_SIZE / max(image.shape))
    thumbnail = np.atleast_3d(cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA))
    return ExtractedView(features, to_source, size, camera, thumbnail.mean(2).astype(np.uint8), scale)
