"""Lightning checkpoints, with the best validation result so far under the key "dotmo"."""

from dataclasses import dataclass, field
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch
from lightning.pytorch.plugins import TorchCheckpointIO
from torch import Tensor

from dotmo.errors import InputError, get_first_line

FORMAT_VERSION = 2


@dataclass
class BestCheckpoint:
    """The best validation result of a run. The field names are checkpoint keys.

    Attributes:
        before: Scores of the initial weights.
        scores: Scores of the best weights, and their `step`.
        weights: The best weights.
    """

    before: dict[str, float] = field(default_factory=dict)
    scores: dict[str, float] = field(default_factory=dict)
    weights: dict[str, Tensor] = field(default_factory=dict)

    def write_to(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["dotmo"] = {"format": FORMAT_VERSION, **vars(self)}

    @classmethod
    def read_from(cls, checkpoint: dict[str, Any]) -> "BestCheckpoint":
        return cls(**{key: value for key, value in checkpoint["dotmo"].items() if key != "format"})


def _migrate_format_1(checkpoint: dict[str, Any]) -> None:
    """Migrate in place. The scores came from other views and another `merit`, so they are dropped and recomputed."""
    checkpoint["dotmo"]["scores"] = {"step": checkpoint["dotmo"]["scores"]["step"]}
    state = checkpoint["state_dict"]
    for key in [key for key in state if key.startswith("stateful_losses.")]:
        _, term, name = key.split(".", 2)
        state[f"objective.terms.{term}.loss.{name}"] = state.pop(key)


class VersionedCheckpointIO(TorchCheckpointIO):
    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        """Load a checkpoint of any released format and migrate it. No code from the file is executed."""
        try:
            checkpoint = torch.load(path, "cpu", weights_only=True)
            version = checkpoint["dotmo"]["format"]
        except PermissionError:
            raise
        except (RuntimeError, LookupError, TypeError, ValueError, EOFError, OSError, UnpicklingError):
            raise InputError(
                f"{path}: truncated, corrupt or not a dotmo checkpoint; restore it, or delete it to tune from step 0"
            ) from None
        if version > FORMAT_VERSION:
            raise InputError(f"{path}: written by a newer dotmo; upgrade to resume it")
        if version == 1:
            _migrate_format_1(checkpoint)
        return checkpoint


def make_resume_error(path: Path, error: Exception) -> InputError:
    return InputError(f"{path}: cannot be resumed ({get_first_line(error):.80}); give the run's own settings")
