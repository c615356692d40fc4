"""Per-volume data as padded tensors, so that parts of different volumes can share one batch."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

import torch
from jaxtyping import Int
from torch import Tensor

from volparts.common.tensors import mapped, select
from volparts.geometry.mesh import Mesh
from volparts.vocabulary.volume import Volume

Table = TypeVar("Table")


class Volumes(NamedTuple):
    """The volume of each part in a batch."""

    choices: tuple[Volume, ...]
    number: Int[Tensor, " n"]

    def table(self, make: Callable[[Volume], Table]) -> Table:
        """Return what `make` gives for each part's volume: a tensor or a named tuple of them, padded with zeros."""
        return select(_stacked(make, self.choices, self.number.device), self.number)


@lru_cache(64)
def _stacked(make: Callable[[Volume], Any], volumes: tuple[Volume, ...], device: torch.device) -> Any:
    def stack(*fields: Tensor) -> Tensor:
        table = fields[0].new_zeros([len(fields), *map(max, zip(*(field.shape for field in fields), strict=True))])
        for row, values in zip(table, fields, strict=True):
            row[tuple(map(slice, values.shape))] = values
        return table.to(device)

    return mapped(stack, *map(make, volumes))


def unit_mesh(volume: Volume) -> Mesh:
    return volume.mesh
