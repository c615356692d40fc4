"""Indexing, joining and moving named tuples of tensors as if each were one tensor."""

from collections.abc import Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.utils._pytree import tree_map, tree_map_only

Tensors = TypeVar("Tensors")


def select(tensors: Tensors, index: Any) -> Tensors:
    return tree_map_only(Tensor, lambda tensor: tensor[index], tensors)


def cat(batches: Sequence[Tensors], dim: int = 0) -> Tensors:
    return batches[0] if len(batches) == 1 else tree_map(lambda *fields: torch.cat(fields, dim), *batches)


def moved(tensors: Tensors, device: torch.device | str) -> Tensors:
    return tree_map_only(Tensor, lambda tensor: tensor.to(device), tensors)


def detached(tensors: Tensors) -> Tensors:
    return tree_map_only(Tensor, Tensor.detach, tensors)


def to_numpy(tensors: Any) -> Any:
    return tree_map_only(Tensor, lambda tensor: tensor.numpy(force=True), tensors)
