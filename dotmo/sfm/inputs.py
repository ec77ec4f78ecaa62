"""Prepares the original and the mapped version of each input for COLMAP, with the pipeline of `dotmo map`."""

import filecmp
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import OpenImageIO as oiio
import torch
from tqdm import tqdm

from dotmo.api import load
from dotmo.errors import InputError
from dotmo.io.listing import natural_sort_key
from dotmo.io.metadata import is_utf8, read_header
from dotmo.io.ownership import check_overwrite, write_owned_file
from dotmo.io.suffixes import JPEG_SUFFIXES
from dotmo.operators.base import Operator
from dotmo.pipeline.messages import WarningHandler
from dotmo.pipeline.options import MappingOptions
from dotmo.pipeline.plan import Job, describe_sibling_formats, plan_jobs
from dotmo.pipeline.runner import run_jobs
from dotmo.pipeline.stages import MappingStages, PipelineImage
from dotmo.sfm.masks import MaskWriter, find_mask, validate_mask_size
from dotmo.sfm.published_images import list_image_directories
from dotmo.sfm.records import ImageSet
from dotmo.sfm.workspace import WORKSPACE_NAME

WRITABLE_SUFFIXES = (".jpg", *JPEG_SUFFIXES, ".png", ".tif", ".tiff")
COLMAP_READABLE_SUFFIXES = {*WRITABLE_SUFFIXES, ".bmp", ".ppm", ".pgm"}
OVERLAP_ADVICE = "give a directory of overlapping views of one scene, from different positions"


class TooFewImagesError(InputError):
    """Fewer than two input images are usable."""


@dataclass
class PreparedImages:
    """The image sets that COLMAP reads."""

    original: ImageSet
    mapped: ImageSet | None
    converted_count: int  # The number of `original` images that were converted to 8 bits from their input files.
    failed_names: list[str]
    image_directory: Path  # Holds the `original` images once the model is published.

    @property
    def names(self) -> list[str]:
        """The names of all inputs, including unreadable ones, in natural order."""
        return sorted([*self.original.names, *self.failed_names], key=natural_sort_key)


class _RecordingStages(MappingStages):
    """Records the job that produced each valid output, which may be the fallback of the job that was submitted."""

    def __init__(self, operator: Operator, device: torch.device, options: MappingOptions) -> None:
        super().__init__(operator, device, options, overwrite=False)
        self.completed_jobs: dict[Path, Job] = {}

    def decode(self, job: Job) -> PipelineImage | None:
        if (image := super().decode(job)) is None:
            self.completed_jobs.setdefault(job.output, job)
        return image

    def encode(self, image: PipelineImage, gray: np.ndarray) -> None:
        super().encode(image, gray)
        self.completed_jobs[image.job.output] = image.job


def _run_with_progress(
    description: str, jobs: dict[Path, Job], stages: _RecordingStages, warn: WarningHandler
) -> dict[Path, Job]:
    """Return the jobs that succeeded, under their keys in `jobs`."""
    check_overwrite(*(job.output for job in jobs.values()))
    with tqdm(desc=description, total=len(jobs), unit="image", disable=None) as progress_bar:
        run_jobs(list(jobs.values()), stages, warn, progress_bar.update)
    return {key: stages.completed_jobs[job.output] for key, job in jobs.items() if job.output in stages.completed_jobs}


def _read_size(path: Path) -> tuple[int, int]:
    header = read_header(path)
    return header.width, header.height


class ReconstructionInputs:
    """The input images of a reconstruction. Construction validates the paths and writes nothing.

    Jobs and masks are keyed by the relative path that an input gets if it has to be converted.

    Args:
        source: Directory of input images, searched recursively.
        destination: Output directory of the reconstruction.
        masks: One mask file for all images, or a directory with one for each.
        encoding: Overrides the transfer function of the input files.
        bracket_size: Number of consecutive exposures that are merged into one image.
    """

    def __init__(
        self,
        source: Path,
        destination: Path,
        masks: Path | None = None,
        encoding: str | None = None,
        bracket_size: int = 1,
    ) -> None:
        self.source = source
        self.destination = destination
        self.encoding = encoding
        self.work_directory = destination / WORKSPACE_NAME
        if source.resolve().is_relative_to(self.work_directory.resolve()):
            raise InputError(f"{source}: lies in the run's work directory; choose another output directory")
        if not is_utf8(destination):
            raise InputError(f"{str(destination)!a}: its name is not UTF-8; choose another output directory")
        if masks and source.resolve().is_relative_to(masks.resolve()):
            raise InputError(f"{masks}: masks would be read as input images; move them to a separate directory")
        plan = plan_jobs(source, destination, WRITABLE_SUFFIXES, bracket_size, [masks] if masks else [])
        if len(plan.jobs) < 2:
            raise TooFewImagesError(f"{source}: a model needs at least two images; {OVERLAP_ADVICE}")
        self.skipped_counts = plan.skipped_counts
        self.jobs = {job.output.relative_to(destination): job for job in plan.jobs}
        # For a RAW+JPEG pair this is the JPEG, after which masks and ground-truth cameras are named.
        self.original_paths = [(job.source, *job.fallback_sources)[-1] for job in plan.jobs]
        self.mask_paths = {
            key: masks and find_mask(masks, path.relative_to(source))
            for key, path in zip(self.jobs, self.original_paths)
        }

    @property
    def input_paths(self) -> list[Path]:
        """Every image file that the run may read."""
        exposures = [exposure for job in self.jobs.values() for exposure in job.exposures]
        return [path for exposure in exposures for path in (exposure.source, *exposure.fallback_sources)]

    def _is_usable_by_colmap(self, job: Job) -> bool:
        """COLMAP also opens files of more than 8 bits, but clips them, and it would read a TIFF's embedded preview."""
        if job.later_exposures or self.encoding or job.source.suffix.lower() not in COLMAP_READABLE_SUFFIXES:
            return False
        header = read_header(job.source)
        return bool(header) and header.format == oiio.UINT8 and not header.get_int_attribute("tiff:subfiletype")

    def _write_masks(self, jobs: dict[Path, Job], sizes: dict[Path, tuple[int, int]]) -> dict[Path, Path | None]:
        """Return COLMAP's mask for each key of `sizes`, which holds widths and heights."""
        writer = MaskWriter(self.work_directory / "combined-masks")
        if writer.directory.is_dir():
            shutil.rmtree(writer.directory)
        masks = {}
        for key, size in sizes.items():
            if mask_path := self.mask_paths[key]:
                validate_mask_size(mask_path, size)
            masks[key] = writer.combine_masks(mask_path, jobs[key].sources)
        if not any(masks.values()):
            return masks
        # Once COLMAP has a mask directory, it skips every image that has no mask there.
        unmasked_sizes = {sizes[key] for key, mask in masks.items() if mask is None}
        white_masks = {size: writer.write_mask(np.ones(size[::-1], bool)) for size in unmasked_sizes}
        return {key: mask or white_masks[sizes[key]] for key, mask in masks.items()}

    def _prepare_originals(
        self, jobs: dict[Path, Job], device: torch.device, warn: WarningHandler
    ) -> tuple[Path, dict[Path, Path], dict[Path, Job]]:
        """Return COLMAP's image directory, each image's name in it, and the jobs of the images that were converted."""
        usable_paths = {key: job.source for key, job in jobs.items() if self._is_usable_by_colmap(job)}
        names = {key: path.relative_to(self.source) for key, path in usable_paths.items()}
        directory = self.work_directory / "images"
        conversion_jobs = {key: replace(job, output=directory / key) for key, job in jobs.items() if key not in names}
        if conversion_jobs:
            stages = _RecordingStages(load("exposure"), device, MappingOptions(self.encoding, color=True))
            conversion_jobs = _run_with_progress("color images", conversion_jobs, stages, warn)
        if not conversion_jobs:
            return self.source, names, {}
        for key, path in usable_paths.items():
            copy_path = directory / names[key]
            if not (copy_path.is_file() and filecmp.cmp(path, copy_path, shallow=False)):
                write_owned_file(copy_path, path.read_bytes())
        return directory, names | {key: key for key in conversion_jobs}, conversion_jobs

    def prepare_images(self, operator: Operator | None, device: torch.device, warn: WarningHandler) -> PreparedImages:
        """Write the mapped images, the masks, and 8-bit versions of the inputs that COLMAP cannot use.

        Args:
            operator: Tone mapping operator. With None, only the original images are prepared.
            device: Device for tone mapping.
            warn: Receives warnings, and one message for each unreadable input.

        Returns:
            Image sets with at least two images. With fewer, TooFewImagesError is raised.
        """
        for message in describe_sibling_formats(list(self.jobs.values())):
            warn(message)
        jobs = self.jobs
        mapped_directory = self.work_directory / "mapped"
        if operator is not None:
            jobs = {key: replace(job, output=mapped_directory / key.with_suffix(".png")) for key, job in jobs.items()}
            # No contrast fit, because COLMAP extracts from these images at another size and keypoint limit.
            stages = _RecordingStages(operator, device, MappingOptions(self.encoding, fit_contrast=False))
            jobs = _run_with_progress("tone mapping", jobs, stages, warn)
        original_directory, names, conversion_jobs = self._prepare_originals(jobs, device, warn)
        if len(names) < 2:
            raise TooFewImagesError(f"{self.source}: fewer than two images could be read; {OVERLAP_ADVICE}")

        sizes = {key: _read_size(original_directory / names[key]) for key in sorted(names)}
        longest_side = max(map(max, sizes.values()))
        masks = self._write_masks(jobs | conversion_jobs, sizes)
        original_masks = {names[key].as_posix(): mask for key, mask in masks.items()}
        mapped_masks = {key.with_suffix(".png").as_posix(): mask for key, mask in masks.items()}
        failed_paths = [job.source for key, job in self.jobs.items() if key not in names]
        image_directory = list_image_directories(self.source, self.destination)[0] if conversion_jobs else self.source
        return PreparedImages(
            original=ImageSet(original_directory, original_masks, longest_side),
            mapped=None if operator is None else ImageSet(mapped_directory, mapped_masks, longest_side),
            converted_count=len(conversion_jobs),
            failed_names=[path.relative_to(self.source).as_posix() for path in failed_paths],
            image_directory=image_directory,
        )


def validate_equal_sizes(images: ImageSet) -> None:
    """Raise InputError if the sizes differ. With a single camera, COLMAP would silently skip such images."""
    first_name, *other_names = images.names
    expected_size = _read_size(images.directory / first_name)
    for name in other_names:
        if (size := _read_size(images.directory / name)) != expected_size:
            raise InputError(
                f"{name} has size {size[0]}x{size[1]}, expected {expected_size[0]}x{expected_size[1]} "
                f"as in {first_name}; remove --single-camera"
            )
