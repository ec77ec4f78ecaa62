"""kornia's pretrained networks, from its download cache or from a local file."""

import pickle
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import kornia.feature
import numpy as np
import torch

from dotmo.errors import InputError, get_first_line

NETWORK_NAMES = ("ALIKED", "AffNet", "DISK", "HardNet", "KeyNet", "LightGlue", "OriNet", "TFeat")


def build_network(name: str, pretrained: bool, **options: Any) -> Any:
    """Construct one of `NETWORK_NAMES`, with downloaded weights if `pretrained`. Only ALIKED uses `options`."""
    if name == "ALIKED":
        return (kornia.feature.ALIKED.from_pretrained if pretrained else kornia.feature.ALIKED)("aliked-n16", **options)
    if name == "DISK":
        return kornia.feature.DISK.from_pretrained("depth") if pretrained else kornia.feature.DISK()
    if name == "LightGlue":
        return kornia.feature.LightGlue("disk" if pretrained else None, input_dim=128)
    if name == "AffNet":
        return kornia.feature.LAFAffNetShapeEstimator(pretrained, preserve_orientation=False)
    return getattr(kornia.feature, name)(pretrained)


def _load_weights(network: Any, path: Path) -> None:
    checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    state_dict = checkpoint.get("state_dict", checkpoint.get("extractor", checkpoint))
    # LightGlue's published checkpoints group layers by kind, not by depth.
    renamed_state_dict = {
        re.sub(r"^(self_attn|cross_attn)\.(\d+)", r"transformers.\2.\1", key): state_dict[key] for key in state_dict
    }
    missing_keys = set(network.load_state_dict(renamed_state_dict, strict=False).missing_keys) - {
        "confidence_thresholds"
    }
    if missing_keys:
        raise ValueError(f"missing key {min(missing_keys)}")


@cache
def load_network(name: str, weights: str | None, device: torch.device, **options: Any) -> Any:
    """Load a pretrained network.

    Args:
        name: One of `NETWORK_NAMES`.
        weights: Path of kornia's checkpoint file. None uses kornia's download cache.
        device: Where to put the network.
        **options: Constructor arguments of ALIKED.

    Returns:
        A frozen module in evaluation mode. It is cached, so copy it before modifying it.
    """
    try:
        network = build_network(name, pretrained=weights is None, **options)
        if weights is not None:
            _load_weights(network, Path(weights))
    except (OSError, RuntimeError, ValueError, AttributeError, EOFError, pickle.UnpicklingError) as error:
        if weights is not None:
            raise InputError(
                f"{weights}: not {name} weights ({get_first_line(error):.80}); give kornia's checkpoint"
            ) from None
        raise InputError(
            f"could not download the weights of {name}; go online, or give a local file with "
            f"`--weights {name}=FILE` (dotmo match, reconstruct) or `weights.{name}=FILE` (dotmo evaluate, train)"
        ) from None
    return network.eval().requires_grad_(False).to(device)


@dataclass(frozen=True)
class LazyNetwork:
    """A network that is loaded on first use, so that an extractor can be built without its weights."""

    name: str
    weights: str | None
    device: torch.device

    def load(self, **options: Any) -> Any:
        """Return the result of `load_network`."""
        return load_network(self.name, self.weights, self.device, **options)

    def to_batch(self, values: np.ndarray) -> torch.Tensor:
        """Convert to float32 on the network's device, and add a batch dimension."""
        return torch.from_numpy(values).to(self.device).float()[None]

    def to_image_batch(self, image: np.ndarray) -> torch.Tensor:
        """Convert a uint8 gray or RGB image to (1, C, H, W) in [0, 1]."""
        return self.to_batch(np.atleast_3d(image)).permute(0, 3, 1, 2) / 255

    def run_on_patches(self, patches: torch.Tensor) -> np.ndarray:
        """Run the network on (N, 1, S, S) patches in batches, and return the N outputs."""
        return torch.cat([self.load()(chunk.to(self.device)).cpu() for chunk in patches.split(256)]).numpy()
