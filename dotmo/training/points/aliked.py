"""kornia's ALIKED on batches. Its 128 feature channels are sampled at keypoints and never upsampled."""

from copy import deepcopy
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dotmo.errors import InputError
from dotmo.features.networks import load_network
from dotmo.training.points import Detection, sample_maps

MAX_STRIDE = 32  # Of the coarsest layer.
PEAK_SOFTNESS = 0.06  # Softmax temperature, in units of ALIKED's score.


def _upsample_maps(maps: Tensor, size: tuple[int, ...]) -> Tensor:
    """Bilinear with aligned corners, as matrix products, so that the backward pass needs no atomic additions."""
    rows, columns = (
        F.interpolate(torch.eye(input_size, device=maps.device)[None], output_size, mode="linear", align_corners=True)[
            0
        ]
        for input_size, output_size in zip(maps.shape[2:], size)
    )
    return rows.T @ (maps @ columns)


class Aliked(nn.Module):
    """ALIKED with frozen weights, read from the file `weights` or downloaded if that is None."""

    radius = 2  # Of the non-maximum suppression, in pixels.

    def __init__(self, weights: str | None) -> None:
        super().__init__()
        self.network: Any = deepcopy(load_network("ALIKED", weights, torch.device("cpu")))

    def train(self, mode: bool = True) -> "Aliked":
        return super().train(False)

    def _compute_feature_maps(self, images: Tensor) -> list[Tensor]:
        network = self.network
        blocks = [network.block1(images.expand(-1, 3, -1, -1).contiguous(memory_format=torch.channels_last))]
        blocks.append(network.block2(network.pool2(blocks[-1])))
        blocks.append(network.block3(network.pool4(blocks[-1])))
        blocks.append(network.block4(network.pool4(blocks[-1])))
        projections = network.conv1, network.conv2, network.conv3, network.conv4
        return [F.selu(projection(block)) for projection, block in zip(projections, blocks)]

    def _describe_keypoints(self, layers: list[Tensor], points: Tensor) -> Tensor:
        head = self.network.desc_head
        size = layers[0].shape[2:]

        def sample_features(offsets: Tensor) -> Tensor:
            return F.normalize(
                torch.cat([sample_maps(layer, points[:, :, None] + offsets, size) for layer in layers], 1)
            )

        steps = torch.arange(-1.0, 2.0, device=points.device)
        patches = sample_features(torch.cartesian_prod(steps, steps).flip(1)).transpose(1, 2).flatten(2)
        hidden_layer, _, output_layer = head.offset_conv
        hidden = F.selu(F.linear(patches, hidden_layer.weight.flatten(1), hidden_layer.bias))
        offsets = F.linear(hidden, output_layer.weight.flatten(1), output_layer.bias)
        support_features = sample_features(offsets.unflatten(2, (2, -1)).mT).movedim(1, 3)
        encoded = F.selu(F.linear(support_features, head.sf_conv.weight.flatten(1))).flatten(2)
        descriptors = encoded @ head.agg_weights.flatten(0, 1)
        return F.normalize(descriptors, dim=2)

    def forward(self, images: Tensor) -> Detection:
        if any(side % MAX_STRIDE for side in images.shape[2:]):
            raise InputError(f"guidance.tune.crop={images.shape[2]}: ALIKED needs a multiple of {MAX_STRIDE}")
        layers = self._compute_feature_maps(images)
        # The score head's first layer is 1×1, so it commutes with upsampling and runs at each layer's resolution.
        projection, *head_layers = self.network.score_head
        finest, *coarser = (F.conv2d(layer, weights) for layer, weights in zip(layers, projection.weight.chunk(4, 1)))
        logits = nn.Sequential(*head_layers)(finest + sum(_upsample_maps(maps, images.shape[2:]) for maps in coarser))[
            :, 0
        ]
        return Detection(
            (logits.sigmoid() / PEAK_SOFTNESS).exp(),
            F.logsigmoid(logits) / 2,
            1.0,
            partial(self._describe_keypoints, layers),
        )
