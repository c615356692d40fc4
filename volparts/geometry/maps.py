"""Pictures of any sizes, packed into one tensor that can be sampled for a whole batch at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from jaxtyping import Complex, Float, Int
from torch import Tensor
from torch.nn import functional

from volparts.common.host import starts, to_device
from volparts.common.tensors import cat


@dataclass(frozen=True)
class Maps:
    pieces: Sequence[Float[Tensor, "_ channels"]]
    layout: Int[np.ndarray, "pictures 4"]  # each one's first pixel, the step between its rows, its width and its height

    @classmethod
    def of(cls, pictures: Sequence[Float[np.ndarray, "h w channels"]], device: torch.device) -> "Maps":
        rows = [picture.reshape(-1, picture.shape[2]) for picture in pictures]
        sizes = [(picture.shape[1], picture.shape[1], picture.shape[0]) for picture in pictures]
        return cls([to_device(np.concatenate(rows), device)], np.c_[starts(rows)[:-1], sizes])

    @classmethod
    def padded(cls, canvases: Float[Tensor, "b h w channels"], sizes: Int[np.ndarray, "b 2"]) -> "Maps":
        """Pictures of these widths and heights, each in the top left of its canvas."""
        count, height, width, _ = canvases.shape
        return cls([canvases.flatten(0, 2)], np.c_[np.arange(count) * width * height, np.full(count, width), sizes])

    @classmethod
    def cat(cls, batches: Sequence["Maps"]) -> "Maps":
        firsts = np.cumsum([0, *(sum(map(len, batch.pieces)) for batch in batches)])
        layouts = [batch.layout + np.array([first, 0, 0, 0]) for batch, first in zip(batches, firsts, strict=False)]
        return cls([piece for batch in batches for piece in batch.pieces], np.concatenate(layouts))

    @cached_property
    def values(self) -> Float[Tensor, "pixels channels"]:
        """Joined on first use, so that joining batches again and again copies nothing."""
        with torch.enable_grad():
            return cat(self.pieces)

    def pick(self, pictures: Sequence[int]) -> "Maps":
        return Maps(self.pieces, self.layout[list(pictures)])

    def picture(self, number: int) -> Float[Tensor, "channels h w"]:
        first, stride, width, height = self.layout[number].tolist()
        return self.values[first : first + stride * height].unflatten(0, (height, stride))[:, :width].permute(2, 0, 1)

    def sample(self, picture: Int[Tensor, " n"], pixels: Complex[Tensor, "n *p"]) -> Float[Tensor, "n *p channels"]:
        """Bilinear, and differentiable in values and pixels. Beyond a picture it gives the value at its edge."""
        first, stride, size = to_device(self.layout, picture.device)[picture, None].split([1, 1, 2], 2)
        points = torch.view_as_real(pixels.flatten(1)).nan_to_num().clamp_min(0).minimum(size - 1)
        corner = points.long().minimum(size - 2)
        (x, y), (left, top) = (points - corner).unbind(2), corner.split(1, 2)
        rows = first + left + top * stride + torch.cat([0 * stride, 0 * stride + 1, stride, stride + 1], 2)
        weights = torch.stack([1 - y, y], 2)[..., None] * torch.stack([1 - x, x], 2)[..., None, :]
        found = functional.embedding_bag(
            rows.view(-1, 4), self.values, mode="sum", per_sample_weights=weights.view(-1, 4)
        )
        return found.view(*pixels.shape, self.values.shape[1])
