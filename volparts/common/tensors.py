"""Indexing, joining and moving nested tuples of tensors as if each were one tensor."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

Tensors = TypeVar("Tensors")


def mapped(function: Callable[..., Any], first: Any, *others: Any) -> Any:
    """Apply a function to each tensor within some tuples, lists and dicts, and to its counterparts in the `others`."""
    if isinstance(first, Tensor):
        return function(first, *others)
    if isinstance(first, dict):
        return {key: mapped(function, value, *(other[key] for other in others)) for key, value in first.items()}
    if isinstance(first, tuple | list):
        fields = [mapped(function, *field) for field in zip(first, *others, strict=True)]
        return getattr(first, "_make", type(first))(fields)
    return first


def select(tensors: Tensors, index: Any) -> Tensors:
    return mapped(lambda tensor: tensor[index], tensors)


def cat(batches: Sequence[Tensors], dim: int = 0) -> Tensors:
    """Join the tensors of some batches. Whatever is no tensor is taken from the first."""
    if len(batches) == 1:
        return batches[0]
    return mapped(lambda *fields: torch.cat(fields, dim), *batches)


def where(condition: Tensor, these: Tensors, those: Tensors) -> Tensors:
    """Take from `these` where a condition on the first axes holds, and from `those` elsewhere."""

    def choose(this: Tensor, that: Tensor) -> Tensor:
        return torch.where(condition.view(*condition.shape, *[1] * (this.ndim - condition.ndim)), this, that)

    return mapped(choose, these, those)


def moved(tensors: Tensors, device: torch.device | str) -> Tensors:
    return mapped(lambda tensor: tensor.to(device), tensors)


def detached(tensors: Tensors) -> Tensors:
    return mapped(Tensor.detach, tensors)


def to_numpy(tensors: Any) -> Any:
    """Bring tensors to the host as arrays. It takes one transfer, since each waits for the device."""
    leaves: list[Tensor] = []
    mapped(leaves.append, detached(tensors))
    if len(leaves) < 2:
        return mapped(lambda tensor: tensor.numpy(force=True), tensors)
    # The widest types come first, so that each stays aligned.
    order = sorted(range(len(leaves)), key=lambda number: -leaves[number].itemsize)
    in_bytes = [_as_bytes(leaves[number]) for number in order]
    ends = np.cumsum([len(values) for values in in_bytes])
    pieces = dict(zip(order, np.split(torch.cat(in_bytes).numpy(force=True), ends[:-1]), strict=True))
    arrays = (
        pieces[number].view(str(leaf.dtype).removeprefix("torch.")).reshape(leaf.shape)
        for number, leaf in enumerate(leaves)
    )
    return mapped(lambda _: next(arrays), tensors)


def _as_bytes(tensor: Tensor) -> Tensor:
    # A tensor of one element counts as contiguous with any stride, which `view` would refuse.
    return tensor.reshape(-1).contiguous().as_strided((tensor.numel(),), (1,)).view(torch.uint8)
