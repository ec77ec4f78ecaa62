"""Assigns an output path to each input, and rejects conflicts before any file is written."""

import importlib.util
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from dotmo.errors import InputError, check_integer_range
from dotmo.io.listing import find_files, is_image_name
from dotmo.io.ownership import exclude_dotmo_outputs
from dotmo.io.sibling_formats import find_conflicting_pair, get_camera_format, group_by_stem, sort_by_format_preference

MAPS_SUFFIX = ".maps.exr"
MAX_BRACKET_SIZE = 99


@dataclass(frozen=True)
class Job:
    """One output image and the files that it is computed from."""

    source: Path
    output: Path
    fallback_sources: tuple[Path, ...] = ()  # The same exposure in other formats, used if `source` is unreadable.
    later_exposures: tuple["Job", ...] = ()  # The rest of a bracket. The output has the middle exposure's pixel grid.

    @property
    def exposures(self) -> tuple["Job", ...]:
        """This job, followed by the rest of its bracket."""
        return (self, *self.later_exposures)

    @property
    def sources(self) -> list[Path]:
        """The file of each exposure."""
        return [exposure.source for exposure in self.exposures]

    @property
    def fallback(self) -> "Job | None":
        """The same exposures in the next format, or None if one of them has no other format."""
        later_exposures = tuple(filter(None, (exposure.fallback for exposure in self.later_exposures)))
        if not self.fallback_sources or len(later_exposures) < len(self.later_exposures):
            return None
        return Job(self.fallback_sources[0], self.output, self.fallback_sources[1:], later_exposures)

    @property
    def maps_path(self) -> Path:
        """The output file for the modulation maps."""
        return self.output.with_suffix(MAPS_SUFFIX)


@dataclass(frozen=True)
class Plan:
    """The jobs of a run, and the number of skipped files by extension or other reason."""

    jobs: list[Job]
    skipped_counts: Counter[str]


def _create_job(sources: list[Path], root: Path, destination: Path, suffixes: Sequence[str]) -> Job:
    # An input in the output format keeps its exact name, so that the output can replace it in a COLMAP project.
    default_path = sources[0].with_suffix(suffixes[0])
    renamed_path = next((path for path in sources if path.suffix.lower() in suffixes), default_path)
    output = destination / renamed_path.relative_to(root)
    if conflict := find_conflicting_pair(sources):
        raise InputError(f"{conflict[0]} and {conflict[1]} would both become {output}; rename or move one")
    preferred_source, *fallback_sources = sort_by_format_preference(sources)
    return Job(preferred_source, output, tuple(fallback_sources))


def _find_inputs(directory: Path, excluded_paths: Sequence[Path]) -> tuple[list[Path], Counter[str]]:
    paths = find_files(directory, excluded_paths)
    image_paths = [path for path in paths if is_image_name(path.name)]
    skipped_counts = Counter(
        path.suffix.lower() or "without extension" for path in paths if not is_image_name(path.name)
    )
    input_paths = exclude_dotmo_outputs(image_paths)
    if not input_paths:
        raise InputError(f"{directory}: no images in this directory{format_skipped(skipped_counts)}; check the path")
    return input_paths, skipped_counts + Counter({"written by dotmo": len(image_paths) - len(input_paths)})


def _group_brackets(jobs: list[Job], bracket_size: int) -> list[Job]:
    """A count that `bracket_size` does not divide is an error, because one missing file shifts every later group."""
    exposures_by_directory = defaultdict(list)
    for job in jobs:
        exposures_by_directory[job.source.parent].append(job)
    brackets = []
    for directory, exposures in exposures_by_directory.items():
        if remainder := len(exposures) % bracket_size:
            names = ", ".join(exposure.source.name for exposure in exposures[-remainder:])
            raise InputError(
                f"{directory}: {len(exposures)} image(s) do not divide into brackets of {bracket_size}, "
                f"which leaves {names}; check --brackets, and look for missing or extra files"
            )
        for start in range(0, len(exposures), bracket_size):
            first_exposure, *later_exposures = exposures[start : start + bracket_size]
            brackets.append(replace(first_exposure, later_exposures=tuple(later_exposures)))
    return brackets


def plan_jobs(
    source: Path,
    destination: Path,
    suffixes: Sequence[str],
    bracket_size: int = 1,
    excluded_paths: Sequence[Path] = (),
) -> Plan:
    """List the jobs for a file or a directory tree. Raises InputError if outputs would collide or replace an input.

    Args:
        source: An image file, or a directory that is searched recursively.
        destination: Output directory, which mirrors `source`.
        suffixes: Extensions of the output format in lower case, the default first.
        bracket_size: Number of consecutive exposures in a directory that are merged into one job.
        excluded_paths: Files and directories under `source` that are not inputs.

    Returns:
        The jobs, in natural name order, and the counts of skipped files.
    """
    check_integer_range(1, MAX_BRACKET_SIZE, brackets=bracket_size)
    if not source.exists():
        raise InputError(f"{source}: no such file or directory; check the path")
    if destination.exists() and not destination.is_dir():
        raise InputError(f"{destination}: not a directory; give an output directory")
    if source.resolve() == destination.resolve():
        raise InputError(f"{destination}: outputs would mix with the inputs; choose another output directory")

    if source.is_dir():
        root = source
        input_paths, skipped_counts = _find_inputs(source, [destination, *excluded_paths])
    else:
        root = source.parent
        input_paths = [source]
        skipped_counts = Counter()
    jobs = [_create_job(group, root, destination, suffixes) for group in group_by_stem(input_paths)]
    if bracket_size > 1:
        jobs = _group_brackets(jobs, bracket_size)

    resolved_inputs = {path.resolve() for path in input_paths}
    for job in jobs:
        for output_path in (job.output, job.maps_path):
            if output_path.resolve() in resolved_inputs:
                raise InputError(f"{output_path}: this input would be overwritten; choose another output directory")
    return Plan(jobs, skipped_counts)


def format_skipped(skipped_counts: Counter[str]) -> str:
    """Format the counts of skipped files as a clause to append to a message. It is empty if there are none."""
    counts = ", ".join(f"{count} {reason}" for reason, count in sorted(skipped_counts.items()))
    return f"; passed over {counts}" if counts else ""


def describe_sibling_formats(jobs: list[Job]) -> Iterator[str]:
    """Yield a message for each combination of formats, such as RAW+JPEG, that names the format that is mapped."""
    exposure_counts = Counter(
        tuple(filter(None, map(get_camera_format, (exposure.source, *exposure.fallback_sources))))
        for job in jobs
        for exposure in job.exposures
        if exposure.fallback_sources
    )
    for formats, count in exposure_counts.items():
        preferred = formats[0]
        decodable_formats = (
            file_format
            for file_format in formats
            if not file_format.decoder or importlib.util.find_spec(file_format.decoder)
        )
        selected = next(decodable_formats, preferred)
        combination = "+".join(file_format.name for file_format in formats)
        noun = "pair" if len(formats) == 2 else "set"
        hint = "" if selected is preferred else f"; `pip install {preferred.decoder}` to use the {preferred.name}"
        yield f"{count} {combination} {noun}(s): mapping the {selected.name} files{hint}"
