"""The interface of an evaluation protocol, with its input and output types."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch

from dotmo.data.scenes import list_scene_directories, load_scene
from dotmo.evaluation.results import ReportContent, ResultRow, summarize_means
from dotmo.features.extractor import Extractor
from dotmo.io.color import encode_srgb
from dotmo.operators.base import Operator, map_array
from dotmo.pool import InterruptSafeThreadPool

UNTOUCHED = "untouched"  # The method without an operator: the file's own values as 8-bit sRGB gray.

Item = TypeVar("Item")
Result = TypeVar("Result")


def encode_srgb_255(linear: np.ndarray) -> np.ndarray:
    """Clip a linear (H, W) or (H, W, C) image to [0, 1], and return float (H, W, C) sRGB values in [0, 255]."""
    return 255 * encode_srgb(np.nan_to_num(np.atleast_3d(linear)).clip(0, 1))


@dataclass
class Method:
    """An operator under evaluation, and the extractors that run on its output.

    Attributes:
        name: Label in the results.
        operator: It is moved to `device`. None stands for `UNTOUCHED`.
        extractors: The features to evaluate.
        device: Where the operator runs.
    """

    name: str
    operator: Operator | None
    extractors: list[Extractor]
    device: torch.device

    def __post_init__(self) -> None:
        if self.operator is not None:
            self.operator.to(self.device)

    def map_image(self, linear: np.ndarray, file_scale: float = 1.0) -> np.ndarray:
        """Tone-map one image.

        Args:
            linear: Linear (H, W) or (H, W, 1|3) image.
            file_scale: Factor from `linear` to the values in its file. It applies only without an operator.

        Returns:
            uint8 (H, W) gray image.
        """
        if self.operator is not None:
            return map_array(self.operator, linear, self.device)
        rgb = encode_srgb_255(linear * file_scale) * np.ones(3)
        return (rgb @ [0.299, 0.587, 0.114]).round().astype(np.uint8)

    def fit_extractors(self, scene_directories: list[Path]) -> None:
        """Fit the extractors' PCA and ZCA projections on this operator's output for the given training scenes."""
        if not any(extractor.needs_fitting for extractor in self.extractors):
            return
        scenes = [load_scene(directory, 1024, 2) for directory in scene_directories]
        images = [self.map_image(frame, scale) for scene in scenes for frame, scale in zip(scene.frames, scene.levels)]
        self.extractors = [
            extractor.fit_projections(images) if extractor.needs_fitting else extractor for extractor in self.extractors
        ]


@dataclass
class SceneResult:
    """The results that a protocol returns."""

    rows: list[ResultRow] = field(default_factory=list)
    visualizations: dict[str, np.ndarray] = field(default_factory=dict)  # uint8 RGB images by caption


class Protocol:
    """Base class of the `_target_` of a file in `conf/protocol/`.

    Attributes:
        columns: The metrics in the table. The first is the primary metric, which is compared with the baseline.
        unused_settings: Keys of `evaluate.yaml` that have no effect on this protocol. Overriding one is an error.
    """

    columns: tuple[str, ...]
    unused_settings: tuple[str, ...] = ()

    def find_scenes(self, root: Path | None, names: Sequence[str]) -> list[Path]:
        """Return the scene directories that `data.root` and `data.scenes` select."""
        return list_scene_directories(root, names)

    def validate_scene(self, scene_directory: Path) -> None:
        """Raise `InputError` if the scene cannot be evaluated. It is called on all scenes before the first `run`."""

    def run(
        self,
        scene_directory: Path,
        control_directory: Path | None,
        methods: list[Method],
        cache_directory: Path | None,
    ) -> SceneResult:
        """Evaluate all methods on one scene.

        Args:
            scene_directory: One of the results of `find_scenes`.
            control_directory: An unrelated scene for the negative control, if there is one.
            methods: The operators and their extractors.
            cache_directory: None disables the cache.

        Returns:
            The scene's result rows and match visualizations.
        """
        raise NotImplementedError

    def summarize_results(self, rows: Sequence[ResultRow], baseline: str) -> ReportContent:
        """Aggregate the rows of all scenes into tables and charts, relative to the operator named `baseline`."""
        return summarize_means(rows, self.columns, baseline)


def map_in_threads(
    function: Callable[[Item], Result], items: Iterable[Item], max_workers: int | None = None
) -> list[Result]:
    """Apply `function` to `items` in a thread pool, with one torch thread per worker.

    Args:
        function: Must be thread-safe.
        items: Its arguments.
        max_workers: Upper bound on the workers, in addition to `torch.get_num_threads()`.

    Returns:
        The results, in the order of `items`.
    """
    thread_count = torch.get_num_threads()
    worker_count = min(thread_count, max_workers or thread_count)
    try:
        with InterruptSafeThreadPool(worker_count, initializer=torch.set_num_threads, initargs=(1,)) as pool:
            return list(pool.map(function, items))
    finally:
        torch.set_num_threads(thread_count)
