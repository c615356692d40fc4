"""Which way is up. The ground's own normals are some 15 degrees off, but the straight parts that stand on it know."""

from jaxtyping import Float
from torch import Tensor
from torch.nn import functional

UNCONFIRMED = 0.7  # the length of a normal that no axis agrees with


def confirm_ground(normal: Float[Tensor, " 3"], axes: Float[Tensor, "n 3"]) -> Float[Tensor, " 3"]:
    """The background's normal, drawn to the parts' axes that lie near it. Its length says how sure it is."""
    if not len(axes):
        return UNCONFIRMED * normal
    up = functional.normalize(normal, dim=0)
    for sharpness in (8, 20, 50):  # a mean shift that narrows
        cosines = axes @ up
        weights = (sharpness * (cosines.abs() - 1)).exp()
        up = functional.normalize((weights * cosines.sign()) @ axes + 0.1 * normal, dim=0)
    return up * (weights.sum() ** 0.25).clamp(UNCONFIRMED, 1)
