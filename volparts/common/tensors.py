"""Indexing, joining and moving named tuples of tensors as if each were one tensor."""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

Tensors = TypeVar("Tensors")


def select(tensors: Tensors, index: Any) -> Tensors:
    return tree_map_only(Tensor, lambda tensor: tensor[index], tensors)


def cat(batches: Sequence[Tensors], dim: int = 0) -> Tensors:
    return batches[0] if len(batches) == 1 else tree_map(lambda *fields: torch.cat(fields, dim), *batches)


def where(condition: Tensor, these: Tensors, those: Tensors) -> Tensors:
    """Take from `these` where a condition on the first axes holds, and from `those` elsewhere."""

    def choose(this: Tensor, that: Tensor) -> Tensor:
        return torch.where(condition.view(*condition.shape, *[1] * (this.ndim - condition.ndim)), this, that)

    return tree_map(choose, these, those)


def moved(tensors: Tensors, device: torch.device | str) -> Tensors:
    return tree_map_only(Tensor, lambda tensor: tensor.to(device), tensors)


def detached(tensors: Tensors) -> Tensors:
    return tree_map_only(Tensor, Tensor.detach, tensors)


def to_numpy(tensors: Any) -> Any:
    """In one transfer, since each waits for the device."""
    leaves = [leaf.detach() for leaf in tree_leaves(tensors) if isinstance(leaf, Tensor)]
    if len(leaves) < 2:
        return tree_map_only(Tensor, lambda tensor: tensor.numpy(force=True), tensors)
    # The widest types come first, so that each stays aligned.
    order = sorted(range(len(leaves)), key=lambda number: -leaves[number].itemsize)
    flat = [leaves[number].reshape(-1).contiguous().as_strided((leaves[number].numel(),), (1,)) for number in order]
    data = torch.cat([values.view(torch.uint8) for values in flat]).numpy(force=True)
    pieces = dict(zip(order, np.split(data, np.cumsum([values.nbytes for values in flat])[:-1]), strict=True))
    arrays = (
        pieces[n].view(str(leaf.dtype).removeprefix("torch.")).reshape(leaf.shape) for n, leaf in enumerate(leaves)
    )
    return tree_map_only(Tensor, lambda _: next(arrays), tensors)
