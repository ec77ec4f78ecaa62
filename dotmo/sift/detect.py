"""Soft keypoints: each exists with a chance, so that gradients see keypoints appear and vanish."""

from dataclasses import dataclass
from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dotmo import cuda
from dotmo.sift import cpu_kernels
from dotmo.sift.extremum import LEAST_CHANCE, STENCIL, extremum_chance, hessian
from dotmo.sift.space import Octave, ScaleSpace, sigma_at


def take(values: Tensor, indices: Tensor) -> Tensor:
    """(B, K, ...) at (B, M) places along K."""
    return values.gather(1, indices.view(*indices.shape, *[1] * (values.ndim - 2)).expand(-1, -1, *values.shape[2:]))


@dataclass
class Keypoints:
    """Each field is (B, K). Unused places have a chance of 0."""

    chances: Tensor
    x: Tensor
    y: Tensor
    levels: Tensor
    log_responses: Tensor
    signs: Tensor

    @property
    def positions(self) -> Tensor:
        return torch.stack([self.x, self.y], 2)

    def __getitem__(self, indices: Tensor) -> "Keypoints":
        return Keypoints(*(take(values, indices) for values in vars(self).values()))


def voxel_chances(dog: Tensor, sigmas: list[float], faintest: float, softness: float) -> Tensor:
    """Of an extremum, in (B, L, H, W). The rim has none."""
    if cuda.takes(dog):
        from dotmo.sift import cuda_kernels

        return cuda_kernels.voxel_chances(dog, sigmas, faintest, softness)
    around = torch.stack([dog.roll([-step for step in steps], (1, 2, 3)) for steps in STENCIL])
    drops = 1 - around / dog.where(dog != 0, 1)
    sigma = torch.stack([dog.new_full((1, 1), each) for each in sigmas])
    chances = extremum_chance(drops, hessian(drops), sigma, softness).where(dog.abs() >= faintest, 0)
    return F.pad(chances[:, 1:-1, 1:-1, 1:-1], [1] * 6)


def _on_grid(mask: Tensor, step: float) -> Tensor:
    if step < 1:
        return mask[:, :, None, :, None].expand(-1, -1, 2, -1, 2).flatten(3).flatten(1, 2)
    return mask[:, :: int(step), :: int(step)]


class Detector(nn.Module):
    """A keypoint is the 2×2×2 voxels around a peak. Their chances add up to its own."""

    cell: Tensor
    stencils: Tensor

    def __init__(self, faintest: float, coarsest_first: bool, softness: float) -> None:
        super().__init__()
        self.faintest, self.coarsest_first, self.softness = faintest, coarsest_first, softness
        cell = torch.tensor(list(product((0, 1), repeat=3)))
        # Where each voxel's stencil lies in the 4×4×4 block around the cell.
        stencils = (torch.tensor(STENCIL)[:, None] + cell + 1) @ torch.tensor([16, 4, 1])
        self.register_buffer("cell", cell.T[..., None, None], persistent=False)
        self.register_buffer("stencils", stencils.flatten(), persistent=False)

    def _find_cells(self, octave: Octave, valid: Tensor, count: int) -> Tensor:
        """(5, B, K): the place in the scale space, level, row and column of each cell's first voxel, and its sign."""
        dog = octave.planes.diff(dim=1)
        _, levels, height, width = dog.shape
        dog.mul_(_on_grid(valid, octave.step)[:, None, :height, :width])
        sigmas = [sigma_at(octave.first_level + level) / octave.step for level in range(levels)]
        count, per_level = min(count, dog[0, 1:-1].numel()), float(self.coarsest_first)
        if dog.is_cpu and not cuda.takes(dog):
            voxels = cpu_kernels.best_voxels(dog, sigmas, self.faintest, self.softness, per_level, count)
        else:
            voxels = best_voxels(dog, sigmas, self.faintest, self.softness, per_level, count)
        dog, strides, found = dog.flatten(1), (height * width, width, 1), voxels > 0
        voxels = voxels.clamp_min(sum(strides))
        signs, corner = dog.gather(1, voxels).sign() * found, []
        for stride, size in zip(strides, (levels, height, width)):
            peak_is_before = signs * (dog.gather(1, voxels - stride) - dog.gather(1, voxels + stride)) > 0
            corner.append((voxels // stride % size - peak_is_before.long()).clamp(1, size - 3))
        place = octave.start + (corner[0] * height + corner[1]) * width + corner[2]
        return torch.stack([place, corner[0] + octave.first_level, corner[1], corner[2], signs.long()])

    def _read_cells(self, space: ScaleSpace, places: Tensor, height: Tensor, width: Tensor) -> Tensor:
        """(19, 8, B, K): the DoG at each point of STENCIL, for each voxel of each cell."""
        steps = torch.arange(-1, 4, device=places.device)
        rows = (steps[:, None] * height[..., None, None] + steps[:4]) * width[..., None, None]
        block = space.read((places[..., None, None] + rows)[..., None] + steps[:4]).diff(dim=2)
        return block.flatten(2).permute(2, 0, 1).contiguous().index_select(0, self.stencils).unflatten(0, (-1, 8))

    def forward(self, space: ScaleSpace, valid: Tensor, count: int) -> Keypoints:
        """About `count` candidates where (B, H, W) `valid` is true."""
        cells = [
            self._find_cells(each, valid, round(count * min(2 * 0.63**each.first_level, 1)) + 8)
            for each in space.octaves
        ]
        places, levels, rows, columns, signs = torch.cat(cells, 2)
        _, height, width, step = space.planes_at(levels)
        dog = self._read_cells(space, places, height, width) * signs
        heights = dog[0].clamp_min(self.faintest / 4)
        drops = ((heights - dog) / heights).unbind()
        curvatures = xx, yy, ss, xy, xs, ys, determinant = hessian(drops)
        levels, rows, columns = (first + steps for first, steps in zip((levels, rows, columns), self.cell))
        chances = extremum_chance(drops, curvatures, sigma_at(levels) / step, self.softness) * signs.abs()
        # SIFT's refinement: one Newton step, by the Hessian's adjugate.
        slopes = gx, gy, gs = [(drops[1 + axis] - drops[4 + axis]) / 2 for axis in range(3)]
        x_y, x_s, y_s, minor = xs * ys - xy * ss, xy * ys - xs * yy, xy * xs - xx * ys, xx * yy - xy * xy
        moves = (yy * ss - ys * ys) * gx + x_y * gy + x_s * gs, x_y * gx + (xx * ss - xs * xs) * gy + y_s * gs
        dx, dy, ds = (
            (move / (determinant + 0.02 * xx * yy * ss)).clamp(-1.2, 1.2)
            for move in (*moves, x_s * gx + y_s * gy + minor * gs)
        )
        rise = sum(slope * move for slope, move in zip(slopes, (dx, dy, ds))) / 2
        steadiness = (determinant / (minor.abs() * ss + 1e-9)).clamp_max(1)
        facts = torch.stack([(columns + dx) * step, (rows + dy) * step, levels + ds, heights.log() + rise, steadiness])
        total = chances.sum(0)
        x, y, levels, log_responses, steadiness = (facts * (chances + 1e-6)).sum(1) / (total + 8e-6)
        # Shaped to how often a real SIFT reports such a cell: never twice, and less if it drifts.
        chances = (1 - torch.exp(-((total / 0.48) ** 2))) * (0.6 + 0.4 * steadiness)
        return Keypoints(chances, x, y, levels, log_responses.clamp_max(0), signs.to(x.dtype))


def best_voxels(
    dog: Tensor, sigmas: list[float], faintest: float, softness: float, per_level: float, count: int
) -> Tensor:
    """(B, count) flat indices of the likeliest voxels, by log response plus `per_level` a level. 0 fills the rest."""
    chances, plane = voxel_chances(dog, sigmas, faintest, softness), dog[0, 0].numel()
    own, around = chances[:, 1:-1], F.max_pool2d(chances.unfold(1, 3, 1).amax(4), 3, 1, 1)
    ranks = dog[:, 1:-1].abs().log() + per_level * torch.arange(own.shape[1], device=dog.device)[:, None, None]
    best, voxels = ranks.where(own >= around.clamp_min(LEAST_CHANCE), -torch.inf).flatten(1).topk(count, sorted=False)
    return (voxels + plane) * best.isfinite()
