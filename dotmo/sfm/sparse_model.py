"""The default reconstruction as one call, for code that needs only the camera poses and points."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from dotmo.operators.base import Operator
from dotmo.sfm.inputs import ReconstructionInputs, TooFewImagesError
from dotmo.sfm.process import require_colmap
from dotmo.sfm.reconstructor import Reconstructor
from dotmo.sfm.records import SPARSE_NAME, ReconstructionSettings
from dotmo.sfm.workspace import Workspace


def _discard_warning(message: str) -> None:
    pass


def _copy_directory_atomically(source: Path, target: Path) -> None:
    """Copy `source` to `target`, unless `target` already has contents."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".dotmo-", dir=target.parent) as staging_directory:
        staged_copy = shutil.copytree(source, Path(staging_directory, "copy"))
        try:
            staged_copy.rename(target)
        except OSError:
            if not any(target.glob("*")):
                raise


def build_sparse_model(image_directory: Path, output_directory: Path, operator: Operator, device: torch.device) -> bool:
    """Run `dotmo reconstruct` with default settings and keep only the largest model.

    Several processes may call this for one `output_directory`. The first to finish creates it, complete, and the
    others leave it unchanged.

    Args:
        image_directory: Overlapping views of one scene. The model's image names are relative to it. An image that
            COLMAP cannot read itself (RAW, EXR, HDR) is named with the suffix `.jpg` instead of its own.
        output_directory: Directory to create for COLMAP's binary model files. It is not modified if it has contents.
        operator: Tone mapping operator for the second feature set. It is moved to `device`.
        device: Device for tone mapping. On the CPU, COLMAP does not use a GPU either.

    Returns:
        Whether the images gave a model. If not, nothing is written.
    """
    require_colmap("reconstructing unaligned views")
    with TemporaryDirectory(prefix="dotmo-") as temporary_directory:
        try:
            inputs = ReconstructionInputs(image_directory, Path(temporary_directory))
            images = inputs.prepare_images(operator, device, _discard_warning)
        except TooFewImagesError:
            return False
        settings = ReconstructionSettings(cpu_only=device.type == "cpu")
        reconstructor = Reconstructor(Workspace(inputs.work_directory), settings, _discard_warning)
        result = reconstructor.reconstruct(images.original, images.mapped)
        if result.summary.models:
            _copy_directory_atomically(result.model_directory / SPARSE_NAME / "0", output_directory)
        return bool(result.summary.models)
