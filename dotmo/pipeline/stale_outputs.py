"""Finds the files that earlier runs left in the output directory, which COLMAP would import."""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from dotmo.io.atomic import PARTIAL_SUFFIX
from dotmo.io.listing import is_hidden, natural_sort_key
from dotmo.pipeline.fingerprint import has_fingerprint
from dotmo.pipeline.messages import format_names
from dotmo.pipeline.plan import MAPS_SUFFIX, Job


def _is_same_file(path: Path, output_path: Path) -> bool:
    """On macOS and Windows, names that differ only in case refer to one file."""
    return path == output_path or (output_path.exists() and path.samefile(output_path))


class StaleOutputFinder:
    """Lists the output directory on construction. Construct it before the jobs run.

    Args:
        output_directory: Destination of the run.
        jobs: The jobs of all ranks.
        save_maps: Whether the run writes modulation maps.
        is_directory_run: Whether the source is a directory. A run on one file checks only that file's outputs.
    """

    def __init__(self, output_directory: Path, jobs: list[Job], save_maps: bool, is_directory_run: bool) -> None:
        self.jobs = jobs
        self.save_maps = save_maps
        self.is_directory_run = is_directory_run
        self.existing_paths: list[Path] = []
        for directory, subdirectories, names in os.walk(output_directory):
            subdirectories[:] = sorted(name for name in subdirectories if is_directory_run and not is_hidden(name))
            self.existing_paths += [Path(directory, name) for name in sorted(names, key=natural_sort_key)]

    def remove_partial_files(self) -> None:
        """Delete interrupted writes. Call it after the jobs, when a concurrent process has renamed its own."""
        for path in self.existing_paths:
            if path.name.endswith(PARTIAL_SUFFIX):
                with suppress(OSError):
                    path.unlink()

    def format_warnings(self) -> Iterator[str]:
        """Yield a warning for each output without an input, then one for each format that this run does not write."""
        jobs_by_stem = {str(job.output.with_suffix("")).casefold(): job for job in self.jobs}
        input_paths = {source for job in self.jobs for source in job.sources}
        stale_paths_by_suffix = defaultdict(list)
        for path in self.existing_paths:
            is_maps_file = path.name.endswith(MAPS_SUFFIX)
            suffix = MAPS_SUFFIX if is_maps_file else path.suffix
            job = jobs_by_stem.get(str(path).removesuffix(suffix).casefold())
            with suppress(OSError):  # COLMAP cannot import an unreadable file either.
                if job is None:
                    if self.is_directory_run and path not in input_paths and has_fingerprint(path):
                        yield f"{path}: stale output, with no input in this run; delete it unless you still need it"
                    continue
                expected_path = job.maps_path if is_maps_file and self.save_maps else job.output
                if not _is_same_file(path, expected_path) and has_fingerprint(path):
                    stale_paths_by_suffix[suffix].append(path)
        for suffix, paths in stale_paths_by_suffix.items():
            names = format_names(paths, f"more {suffix} files")
            yield f"{names}: stale output of other options; delete, or COLMAP imports the same image twice"
