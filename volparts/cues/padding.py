"""Pictures of different sizes on one canvas, handled so that each gives what it would give alone."""

from functools import cached_property

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch.nn import functional

from volparts.common.host import to_device


class Padding:
    """Each picture fills the top left `cells` (rows, columns) of the canvas, at any resolution."""

    def __init__(self, cells: Int[np.ndarray, "b 2"], device: torch.device) -> None:
        self.cells = cells
        self.device = device
        self.grid = cells.max(0)
        self.any = bool((cells != self.grid).any())
        self._masks = dict[int, Tensor]()
        self._outside: dict[int, Tensor] = {}

    def inside(self, height: int) -> Bool[Tensor, "b 1 h w"]:
        """Say which pixels of a map of this height belong to the pictures."""
        if height not in self._masks:
            self._masks[height] = to_device(self._pixels(height)[:, None], self.device)
        return self._masks[height]

    def zeroed(self, maps: Float[Tensor, "b c h w"]) -> Float[Tensor, "b c h w"]:
        """Clear the padding, so that a convolution treats each picture as it would alone."""
        if not self.any:
            return maps
        if torch.is_grad_enabled():
            return maps * self.inside(maps.shape[2])
        if (height := maps.shape[2]) not in self._outside:
            self._outside[height] = to_device((~self._pixels(height)).nonzero(), self.device)
        # Without a graph to spoil, the few pixels of padding are cleared in place.
        maps.permute(0, 2, 3, 1)[tuple(self._outside[height])] = 0
        return maps

    def replicated(self, maps: Float[Tensor, "b c h w"]) -> Float[Tensor, "b c h w"]:
        """Repeat each picture's last row and column, as interpolation would have them."""
        if not self.any:
            return maps
        last = self.cells * (maps.shape[2] // self.grid[0]) - 1
        rows, columns = (
            to_device(np.minimum(np.arange(side), last[:, axis, None]), self.device)
            for axis, side in enumerate(maps.shape[2:])
        )
        pictures = torch.arange(len(maps), device=self.device)[:, None, None]
        return maps.permute(0, 2, 3, 1)[pictures, rows[:, :, None], columns[:, None]].permute(0, 3, 1, 2)

    def pack(self, cells: Float[Tensor, "b y x c"]) -> Float[Tensor, "b n c"]:
        """Put each picture's cells in a row, so that a transformer spends little on padding."""
        order = np.argsort(~self._inside.reshape(len(cells), -1), 1, stable=True)[:, : self.cells.prod(1).max()]
        return self._gather(cells.flatten(1, 2), order)

    def unpack(self, tokens: Float[Tensor, "b n c"]) -> Float[Tensor, "b y x c"]:
        places = self._inside.reshape(len(tokens), -1).cumsum(1) - 1
        return self._gather(tokens, places).unflatten(1, self.grid.tolist())

    def keys(self, extra: int) -> Float[Tensor, "b 1 1 n"] | None:
        """Return what attention adds to its scores, for packed cells that follow some `extra` tokens."""
        counts = self.cells.prod(1)[:, None, None, None] + extra
        return (
            to_device(np.where(np.arange(counts.max()) < counts, 0, -np.inf), self.device) if np.ptp(counts) else None
        )

    @cached_property
    def canvas_keys(self) -> Float[Tensor, "b 1 1 y*x"]:
        """The same, for the cells as they lie on the canvas."""
        return to_device(np.where(self._inside.reshape(len(self.cells), 1, 1, -1), 0, -np.inf), self.device)

    def _pixels(self, height: int) -> Bool[np.ndarray, "b h w"]:
        return self._inside.repeat(height // self.grid[0], 1).repeat(height // self.grid[0], 2)

    @cached_property
    def _inside(self) -> Bool[np.ndarray, "b y x"]:
        return np.asarray((np.indices(self.grid) < self.cells[:, :, None, None]).all(1))

    def _gather(self, values: Float[Tensor, "b m c"], index: Int[np.ndarray, "b n"]) -> Float[Tensor, "b n c"]:
        rows = index + values.shape[1] * np.arange(len(values))[:, None]
        return functional.embedding(to_device(rows, self.device), values.flatten(0, 1)) if self.any else values


def doubled(maps: Float[Tensor, "b c h w"], padding: Padding | None) -> Float[Tensor, "b c 2*h 2*w"]:
    return functional.interpolate(padding.replicated(maps) if padding else maps, scale_factor=2, mode="bilinear")


def share_canvases(cells: Int[np.ndarray, "n 2"], allowance: float, most: int) -> list[Int[np.ndarray, " m"]]:
    """Make groups of pictures. Two groups join as long as that adds fewer than `allowance` cells of padding.

    Then each is divided, so that it covers at most `most` cells or is one picture.
    """
    sizes, group, counts = np.unique(cells, axis=0, return_inverse=True, return_counts=True)
    while len(sizes) > 1:
        areas = sizes.prod(1) * counts
        joint = np.maximum(sizes[:, None], sizes)
        waste = (
            joint.prod(2) * (counts[:, None] + counts) - areas[:, None] - areas + np.diag(np.full(len(sizes), np.inf))
        )
        a, b = sorted(np.unravel_index(waste.argmin(), waste.shape))
        if waste[a, b] >= allowance:
            break
        sizes[a] = joint[a, b]
        counts[a] = counts[a] + counts[b]
        sizes = np.delete(sizes, b, 0)
        counts = np.delete(counts, b)
        group = np.where(group == b, a, group - (group > b))
    groups = [np.flatnonzero(group == number) for number in range(len(sizes))]
    passes = -(-counts // (most // sizes.prod(1)).clip(1))
    return [part for members, count in zip(groups, passes, strict=True) for part in np.array_split(members, count)]
