"""The three stages of each job: decode, map and encode."""

from contextlib import nullcontext
from dataclasses import dataclass, field
from itertools import cycle

import numpy as np
import torch
from torch import Tensor

from dotmo import __version__
from dotmo.errors import InputError, MissingExtraError
from dotmo.io.color import Encoding, parse_encoding
from dotmo.io.exif import Metadata
from dotmo.io.ownership import SOFTWARE_TAG_NAME, check_overwrite, read_software_tag
from dotmo.io.read import DecodedImage, read_image
from dotmo.io.write import write_exr, write_image
from dotmo.luminance import Box, checked_level, luminance, picture_boxes
from dotmo.operators.base import OUTPUT, Operator, to_bytes
from dotmo.pipeline.brackets import merge_bracket
from dotmo.pipeline.completeness import is_file_complete
from dotmo.pipeline.fingerprint import compute_fingerprint, has_different_sources
from dotmo.pipeline.options import MappingOptions
from dotmo.pipeline.plan import Job
from dotmo.pipeline.recolor import restore_color


@dataclass
class PipelineImage:
    """The state of one job between its stages."""

    job: Job
    luma: Tensor  # Linear, (1, 1, H, W).
    rgb: np.ndarray | None  # Linear, (H, W, 1|3). Kept only for color output.
    metadata: Metadata
    warnings: list[str]
    content_box: Box  # Computed on the CPU while decoding, so that mapping never synchronizes with the GPU.
    modulation_maps: dict[str, np.ndarray] = field(default_factory=dict)
    copy_event: torch.cuda.Event | None = None  # Completes when the output and the maps are in host memory.


def _read_sources(job: Job, encoding: Encoding | None) -> DecodedImage:
    return merge_bracket(job.sources, encoding) if job.later_exposures else read_image(job.source, encoding)


def _explain_replacement(job: Job, expected_fingerprint: str) -> list[str]:
    """Return the warning, if any, for replacing the job's existing output."""
    if (stored_fingerprint := read_software_tag(job.output)) is None:
        return []
    if has_different_sources(stored_fingerprint, expected_fingerprint):
        source_names = " + ".join(map(str, job.sources))
        return [f"{job.output}: replaced, because {source_names} is not the image that it was computed from"]
    if stored_fingerprint != expected_fingerprint:
        return ["replacing outputs of another model or version, or of other options"]
    return [] if is_file_complete(job.output) else [f"{job.output}: replaced, because it was truncated"]


class MappingStages:
    """Decodes, maps and encodes jobs with one operator.

    Args:
        operator: Tone mapping operator. It is moved to `device`.
        device: Device of the map stage.
        options: Options that affect the outputs.
        overwrite: Whether to replace every existing output, including current ones and files of the user's.
    """

    def __init__(self, operator: Operator, device: torch.device, options: MappingOptions, overwrite: bool) -> None:
        self.operator = operator.to(device)
        self.device = device
        self.options = options
        self.overwrite = overwrite
        self.encoding = parse_encoding(options.encoding) if options.encoding else None
        # Batches alternate between two streams, so that one is copied while the other is computed.
        self.streams = cycle([torch.cuda.Stream(device) for _ in range(2)] if device.type == "cuda" else [None])
        self.configuration = f"{__version__} {operator.fingerprint()} {options.serialize()}"
        if options.level is not None:
            checked_level(options.level, 1)
        if options.save_maps and type(operator).maps_of_relative is Operator.maps_of_relative:
            raise InputError("this operator has no modulation maps; remove --save-maps or use a learned operator")

    def _is_up_to_date(self, job: Job, expected_fingerprint: str) -> bool:
        """Raises InputError if an output path holds a file that dotmo did not write."""
        if self.overwrite:
            return False
        paths = [job.output, job.maps_path] if self.options.save_maps else [job.output]
        if all(read_software_tag(path) == expected_fingerprint and is_file_complete(path) for path in paths):
            return True
        check_overwrite(*paths, remedy="move it or pass --overwrite")
        return False

    def decode(self, job: Job) -> PipelineImage | None:
        """Read the job's sources, or its fallback if they are unreadable. Returns None if the output is up to date."""
        expected_fingerprint = compute_fingerprint(self.configuration, *job.sources)
        if self._is_up_to_date(job, expected_fingerprint):
            return None
        try:
            source_image = _read_sources(job, self.encoding)
        except InputError as error:
            if not job.fallback:
                raise
            fallback_image = self.decode(job.fallback)
            if fallback_image and not isinstance(error, MissingExtraError):
                fallback_image.warnings.append(f"{error}. Mapped {fallback_image.job.source.name} instead")
            return fallback_image
        luma = luminance(torch.from_numpy(source_image.pixels).permute(2, 0, 1)[None], self.operator.channel_weights)
        warnings = [f"{source_image.assumption}; --encoding overrides this"] if source_image.assumption else []
        warnings += source_image.warnings
        if not self.overwrite:
            warnings += _explain_replacement(job, expected_fingerprint)
        return PipelineImage(
            job=job,
            luma=luma.pin_memory() if self.device.type == "cuda" else luma,
            rgb=source_image.pixels if self.options.color else None,
            metadata={**source_image.metadata, SOFTWARE_TAG_NAME: expected_fingerprint},
            warnings=warnings,
            content_box=picture_boxes(luma)[0],
        )

    @torch.no_grad()
    def map_batch(self, images: list[PipelineImage]) -> list[np.ndarray]:
        """Tone-map a batch. On a GPU this only enqueues the work, and `encode` waits for it.

        Args:
            images: Images of one size. Their `modulation_maps` and `copy_event` are set.

        Returns:
            A uint8 (H, W) array for each image.
        """
        options = self.options
        stream = next(self.streams)
        with torch.cuda.stream(stream) if stream else nullcontext():
            lumas = [image.luma.to(self.device, non_blocking=True) for image in images]
            batch = torch.cat(lumas) if len(lumas) > 1 else lumas[0]
            boxes = [image.content_box for image in images]
            maps = self.operator.map_pictures(batch, options.level, boxes, options.save_maps, options.fit_contrast)
            gray_batch = to_bytes(maps.pop(OUTPUT)).to("cpu", non_blocking=True)
            maps = {name: values.half().to("cpu", non_blocking=True) for name, values in maps.items()}
        for index, image in enumerate(images):
            image.modulation_maps = {name: values[index, 0].numpy() for name, values in maps.items()}
            image.copy_event = stream.record_event() if stream else None
        return list(gray_batch[:, 0].numpy())

    def encode(self, image: PipelineImage, gray: np.ndarray) -> None:
        """Write the job's output from the uint8 (H, W) array `gray`, and its modulation maps if it has any."""
        if image.copy_event:
            image.copy_event.synchronize()
        if image.modulation_maps:
            planes = np.dstack(list(image.modulation_maps.values()))
            write_exr(image.job.maps_path, planes, list(image.modulation_maps), image.metadata[SOFTWARE_TAG_NAME])
        write_image(image.job.output, gray if image.rgb is None else restore_color(gray, image.rgb), image.metadata)
