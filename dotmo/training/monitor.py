"""TensorBoard logging and the progress bar."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.loggers import TensorBoardLogger
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from tqdm import tqdm

from dotmo.filters import shrink_to
from dotmo.operators.base import Operator
from dotmo.training.map_mosaic import draw_map_mosaic
from dotmo.training.validation import Validator

SHOWN_GAINS = ("gain", "gain1", "gain2", "octave1.gain", "octave2.gain")
SHOWN_PAIR_COUNT = 3
MAX_SHOWN_PIXELS = 1e6  # Larger views are downsampled first, since each of their 40 maps has their size.


def _draw_panel(figure: Figure, position: tuple[int, int, int], title: str, image: torch.Tensor, colormap: str) -> None:
    axes = figure.add_subplot(*position)
    values = image[0, 0].cpu().numpy()
    low, high = np.quantile(values, [0.002, 0.998])
    figure.colorbar(axes.imshow(values, cmap=colormap, vmin=low, vmax=high), ax=axes, shrink=0.8)
    axes.set(title=title, xticks=[], yticks=[])


@torch.no_grad()
def maps_figure(operator: Operator, image: torch.Tensor) -> Figure:
    """Plot an operator's input, main modulation maps, log L and output, each with a color bar.

    Args:
        operator: Operator whose maps are plotted.
        image: (1, 1, H, W) linear luminance on the operator's device.

    Returns:
        A figure with two rows of panels.
    """
    maps = operator.modulation_maps(image)
    panels = [("log input", (image + 1e-3).log(), "gray")]
    panels += [(name, maps[name], "viridis") for name in ("theta1", "theta2", *SHOWN_GAINS) if name in maps]
    panels += [("log L", maps["log_L"], "gray")] if "log_L" in maps else []
    panels.append(("output", operator(image), "gray"))
    column_count = math.ceil(len(panels) / 2)
    figure = Figure((3.6 * column_count, 5.2), layout="constrained")
    FigureCanvasAgg(figure)
    for index, panel in enumerate(panels):
        _draw_panel(figure, (2, column_count, index + 1), *panel)
    return figure


@torch.no_grad()
def log_validation(writer: Any, operator: Operator, validator: Validator, scores: dict[str, float], step: int) -> None:
    """Log `scores`, and the maps and matches of the first validation pairs, to a TensorBoard `SummaryWriter`."""
    device = next((weights.device for weights in operator.parameters()), torch.device("cpu"))
    pairs = [
        [shrink_to(torch.from_numpy(view.luma)[None, None].to(device), MAX_SHOWN_PIXELS) for view in views[:2]]
        for views in validator.scenes[:SHOWN_PAIR_COUNT]
    ]
    image = pairs[0][0]
    for name, value in scores.items():
        writer.add_scalar(f"validation/{name}", value, step)
    for name, values in operator.modulation_maps(image).items():
        writer.add_histogram(f"maps/{name}", values[..., ::4, ::4].cpu(), step)
    writer.add_figure("maps", maps_figure(operator, image), step, close=False)
    for index, images in enumerate(pairs):
        writer.add_image(f"pairs/{index}", draw_map_mosaic(operator, images), step, dataformats="HWC")
    writer.add_image("matches", validator.drawing, step, dataformats="HWC")


def log_hyperparameters(run_directory: Path, settings: Mapping[str, Any], report: Mapping[str, Any]) -> None:
    """Log `settings` with the `before` and `after` scores of `report`, for TensorBoard's HParams table."""
    logger = TensorBoardLogger(run_directory, "tensorboard", "", default_hp_metric=False)
    scores = {f"{stage}/{name}": value for stage in ("before", "after") for name, value in report[stage].items()}
    logger.log_hyperparams(dict(settings), scores)
    logger.finalize("success")


class StepProgressBar(ProgressBar):
    """Shows steps and the remaining time. Lightning's own bar counts epochs, which training does not have."""

    def disable(self) -> None:
        """Do nothing: `on_train_start` already disables the bar on all ranks but rank 0."""

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        is_disabled = None if trainer.is_global_zero else True
        self.bar = tqdm(
            desc="tuning", total=trainer.max_steps, initial=trainer.global_step, unit="step", disable=is_disabled
        )

    def on_train_batch_end(self, *_: Any) -> None:
        self.bar.update()

    def on_train_end(self, *_: Any) -> None:
        self.bar.close()
