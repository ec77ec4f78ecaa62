"""Writes models and checks the file sizes, because COLMAP ignores write errors such as a full disk."""

from pathlib import Path

import pycolmap

PLY_VERTEX_BYTES = 15  # Three float32 coordinates and three uint8 color values.
COUNT_BYTES = 8  # Every file of a binary model starts with its record count.


def _validate_size(path: Path, expected_size: int) -> None:
    if (size := path.stat().st_size) < expected_size:
        raise OSError(f"{path.name} is truncated: {size} bytes were written, expected at least {expected_size}")


def write_model(model: pycolmap.Reconstruction, directory: Path) -> None:
    """Write a model in COLMAP's binary format. Raises OSError if a file is truncated.

    Args:
        model: Model to write.
        directory: Output directory, which must not exist.
    """
    directory.mkdir(parents=True)
    model.write(directory)
    images = [model.image(image_id) for image_id in model.reg_image_ids()]
    # The record layouts of COLMAP's reconstruction_io_binary.cc. Rigs of several sensors take more.
    record_bytes = {
        "cameras.bin": sum(24 + 8 * len(camera.params) for camera in model.cameras.values()),
        "rigs.bin": 16 * model.num_rigs(),
        "frames.bin": 68 * model.num_reg_frames() + 16 * len(images),
        "images.bin": sum(73 + len(image.name.encode()) + 24 * image.num_points2D() for image in images),
        "points3D.bin": 51 * model.num_points3D() + 8 * model.compute_num_observations(),
    }
    for name, byte_count in record_bytes.items():
        _validate_size(directory / name, COUNT_BYTES + byte_count)


def write_point_cloud(model: pycolmap.Reconstruction, path: Path) -> None:
    """Write a model's colored points as binary PLY. Raises OSError if the file is truncated.

    Args:
        model: Model with at least one point.
        path: Output file.
    """
    model.export_PLY(path)
    header, terminator, _ = path.read_bytes().partition(b"end_header\n")
    _validate_size(path, len(header) + len(terminator) + PLY_VERTEX_BYTES * model.num_points3D())
