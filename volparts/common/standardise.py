"""The input layer of the CRFs' potentials."""

import torch
from jaxtyping import Float
from torch import Tensor, nn


class Standardise(nn.Module):
    """Takes its mean and spread from the first data that it is shown in training, and then keeps them."""

    mean: Tensor
    spread: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("spread", torch.zeros(width))

    def forward(self, values: Float[Tensor, "*n width"]) -> Float[Tensor, "*n width"]:
        if self.training and values.numel() and not self.spread.any():
            rows = values.detach().flatten(0, -2)
            self.mean = rows.mean(0)
            self.spread = rows.std(0, correction=0) + 0.05
        return ((values - self.mean) / self.spread.clamp_min(0.05)).clamp(-8, 8)
