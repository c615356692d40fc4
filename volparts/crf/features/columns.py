"""Tables of features, whose columns go by name."""

from collections.abc import Collection, Mapping

import torch
from jaxtyping import Float
from torch import Tensor

Columns = dict[str, str]  # each feature's name, and the group in which an ablation can leave it out


def stacked(columns: Columns, features: Mapping[str, Float[Tensor, "*n"]]) -> Float[Tensor, "*n columns"]:
    return torch.stack([features[name] for name in columns], -1)


def names_without(columns: Columns, left_out: Collection[str]) -> list[str]:
    return [name for name, group in columns.items() if name not in left_out and group not in left_out]


def soft_log(values: Tensor) -> Tensor:
    return (values + 0.005).log()


def soft_logit(probabilities: Tensor) -> Tensor:
    return soft_log(probabilities) - soft_log(1 - probabilities)
