"""Contrast-limited adaptive histogram equalisation of the best exposure, by OpenCV on the CPU."""

import cv2
import torch
from torch import Tensor

from dotmo.errors import check_integer_range, check_range
from dotmo.operators.exposure import Exposure


class Clahe(Exposure):
    def __init__(self, clip_limit: float, tiles: int, white_quantile: float, gamma: float) -> None:
        super().__init__(white_quantile, gamma)
        check_range(0.1, 256, clip_limit=clip_limit)
        check_integer_range(1, 64, tiles=tiles)
        self.clip_limit, self.tiles = float(clip_limit), tiles

    def map_relative(self, relative: Tensor) -> Tensor:
        clahe = cv2.createCLAHE(self.clip_limit, (self.tiles, self.tiles))
        exposed = (255 * super().map_relative(relative.detach())).to("cpu", torch.uint8)
        equalised = torch.stack([torch.from_numpy(clahe.apply(each[0].numpy())) for each in exposed])
        return equalised[:, None].to(relative).div_(255)
