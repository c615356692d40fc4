"""Which way is up. The ground's own normals are some 15 degrees off, but the straight parts that stand on it know."""

import torch
from jaxtyping import Bool, Float
from torch import Tensor
from torch.nn import functional

UNCONFIRMED = 0.7  # the length of a normal that no axis agrees with


def confirm_ground(
    normals: Float[Tensor, "t 3"], axes: Float[Tensor, "n 3"], usable: Bool[Tensor, "t n"]
) -> Float[Tensor, "t 3"]:
    """Each background's normal, drawn to those of its `usable` axes that lie near it. Its length is its certainty."""
    up = functional.normalize(normals, dim=1)
    for sharpness in (8, 20, 50):  # a mean shift that narrows
        cosines = up @ axes.T
        weights = (sharpness * (cosines.abs() - 1)).exp() * usable
        up = functional.normalize((weights * cosines.sign()) @ axes + 0.1 * normals, dim=1)
    sureness = weights.sum(1, keepdim=True).clamp(UNCONFIRMED**4, 1) ** 0.25
    return torch.where(usable.any(1, keepdim=True), up * sureness, UNCONFIRMED * normals)
