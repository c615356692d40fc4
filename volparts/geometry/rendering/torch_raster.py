"""A scanline rasteriser in plain torch. Its cost follows the pixels covered, not pixels times triangles."""

from typing import NamedTuple

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor


class Fragments(NamedTuple):
    """Every crossing of a pixel's ray with a triangle."""

    pixel: Int[Tensor, " n"]  # counted through all the pictures
    triangle: Int[Tensor, " n"]
    nearness: Float[Tensor, " n"]  # the inverse of the depth

    def where(self, kept: Bool[Tensor, " n"]) -> "Fragments":
        rows = kept.nonzero()[:, 0]
        return Fragments(*(values.index_select(0, rows) for values in self))

    def nearest(self, pixels: int) -> Int[Tensor, " pixels"]:
        """Return the triangle that each pixel sees, or -1."""
        # Positive floats order like their bits, so one maximum picks the nearest triangle and carries its index.
        key = self.nearness.float().view(torch.int32).long() << 32 | self.triangle
        return key.new_full((pixels,), -1).scatter_reduce_(0, self.pixel, key, "amax").int().long()


def rasterize(
    vertices: Float[Tensor, "b v 3"], triangles: Int[Tensor, "f 3"], K: Float[Tensor, "b 3 3"], size: tuple[int, int]
) -> Int[Tensor, "b h w"]:
    width, height = size
    return fragments(vertices, triangles, K, size).nearest(len(vertices) * height * width).view(-1, height, width)


def fragments(
    vertices: Float[Tensor, "b v 3"], triangles: Int[Tensor, "f 3"], K: Float[Tensor, "b 3 3"], size: tuple[int, int]
) -> Fragments:
    width, height = size
    nearness = 1 / vertices[..., 2:]  # unlike depth, it is linear across the picture
    screen = torch.cat([(vertices @ K.mT)[..., :2] * nearness, nearness], -1)
    corners = screen[:, triangles].flatten(0, 1)
    # Sorting by row makes two triangles compute their shared edge alike, so that no pixel falls between them.
    corners = corners.gather(1, corners[..., 1].argsort(1)[..., None].expand(-1, -1, 3))
    in_front = (corners[..., 2] > 0).all(1)
    triangle, row = _covered(corners[:, 0, 1], torch.where(in_front, corners[:, 2, 1], corners[:, 0, 1]), height)

    top, middle, bottom = corners[triangle].unbind(1)
    upper = (row < middle[:, 1])[:, None]
    long = _on_edge(top, bottom, row)
    short = _on_edge(torch.where(upper, top, middle), torch.where(upper, middle, bottom), row)
    span, column = _covered(torch.minimum(long[:, 0], short[:, 0]), torch.maximum(long[:, 0], short[:, 0]), width)

    slope = (short[:, 2] - long[:, 2]) / (short[:, 0] - long[:, 0])
    near = long[:, 2][span] + slope[span] * (column - long[:, 0][span])
    pixel = ((triangle // len(triangles) * height + row) * width)[span] + column
    return Fragments(pixel, (triangle % len(triangles))[span], near)


def _covered(low: Float[Tensor, " n"], high: Float[Tensor, " n"], limit: int) -> tuple[Tensor, Tensor]:
    """List every integer in [low, high) and [0, limit), after the index of the interval that holds it."""
    first, last = (bound.nan_to_num().ceil().clamp(0, limit).long() for bound in (low, high))
    counts = last - first
    owner = torch.repeat_interleave(counts)
    return owner, torch.arange(len(owner), device=low.device) + (last - counts.cumsum(0))[owner]


def _on_edge(start: Float[Tensor, "n 3"], end: Float[Tensor, "n 3"], row: Int[Tensor, " n"]) -> Float[Tensor, "n 3"]:
    return start + (end - start) * ((row - start[:, 1]) / (end[:, 1] - start[:, 1]))[:, None]
