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
        """Pictures of these widths and heights each fill the top left of their canvas."""
        count, height, width, _ = canvases.shape
        return cls([canvases.flatten(0, 2)], np.c_[np.arange(count) * width * height, np.full(count, width), sizes])

    @classmethod
    def cat(cls, batches: Sequence["Maps"]) -> "Maps":
        firsts = np.cumsum([0, *(sum(map(len, batch.pieces)) for batch in batches)])
        layouts = [batch.layout + np.array([first, 0, 0, 0]) for batch, first in zip(batches, firsts, strict=False)]
        return cls([piece for batch in batches for piece in batch.pieces], np.concatenate(layouts))

    @cached_property
    def values(self) -> Float[Tensor, "pixels channels"]:
        """The pieces are joined on first use, so that joining batches again and again copies nothing."""
        with torch.enable_grad():
            return cat(self.pieces)

    def pick(self, pictures: Sequence[int]) -> "Maps":
        return Maps(self.pieces, self.layout[list(pictures)])

    @property
    def sizes(self) -> Int[np.ndarray, "pictures 2"]:
        return self.layout[:, 2:]

    def picture(self, number: int) -> Float[Tensor, "h w channels"]:
        first, stride, width, height = self.layout[number].tolist()
        return self.values[first : first + stride * height].unflatten(0, (height, stride))[:, :width]

    def sums(
        self, pictures: Int[np.ndarray, " n"], areas: Sequence[Int[np.ndarray, "2 _"]]
    ) -> Float[Tensor, "n channels"]:
        """Sum over some areas, each of which lists the rows and the columns of its pixels in one of the pictures."""
        layouts = self.layout[pictures]
        pixels = [first + stride * y + x for (y, x), (first, stride, _, _) in zip(areas, layouts, strict=True)]
        index = to_device(np.concatenate(pixels), self.values.device)
        firsts = to_device(starts(pixels)[:-1], self.values.device)
        return functional.embedding_bag(index, self.values, firsts, mode="sum")

    def sample(self, picture: Int[Tensor, " n"], pixels: Complex[Tensor, "n *p"]) -> Float[Tensor, "n *p channels"]:
        """Interpolate bilinearly, with gradients to values and pixels. Beyond a picture, its edge goes on."""
        first, stride, size = to_device(self.layout, picture.device)[picture, None].split([1, 1, 2], 2)
        points = torch.view_as_real(pixels.flatten(1)).nan_to_num().clamp_min(0).minimum(size - 1)
        corner = points.long().minimum(size - 2)
        x, y = (points - corner).unbind(2)
        left, top = corner.split(1, 2)
        rows = first + left + top * stride + torch.cat([0 * stride, 0 * stride + 1, stride, stride + 1], 2)
        weights = torch.stack([1 - y, y], 2)[..., None] * torch.stack([1 - x, x], 2)[..., None, :]
        found = functional.embedding_bag(
            rows.view(-1, 4), self.values, mode="sum", per_sample_weights=weights.view(-1, 4)
        )
        return found.view(*pixels.shape, self.values.shape[1])
