"""The losses of the solids' depth and thickness."""

import torch
from jaxtyping import Float, Int
from torch import Tensor

from volparts.cues.decoder import Outputs

BACKGROUND = 0.12  # how much a pixel of the ground or a wall counts, beside one of a solid
FARTHEST = 1.5  # picture sides from the solids' depth, beyond which the background is not asked for
THINNEST = 0.004  # of the picture's side
MOST_OBJECTS = 256
Map = Float[Tensor, "b h w"]


def depth_losses(found: Outputs, depth: Map, objects: Int[Tensor, "b h w"]) -> dict[str, Tensor]:
    """Compare the depth cue with the truth. `depth` is NaN on the backdrop, and `objects` is 0 beside the solids.

    The error counts twice: after one shift for the picture, which places the objects, and after one for each object,
    which shapes them.
    """
    known = depth.abs() < FARTHEST
    on_solid = (known & (objects > 0)).float()
    weights = on_solid.clamp_min(BACKGROUND) * known
    errors = found["depth"] - depth.nan_to_num()
    distance_errors = _centred(errors, weights, torch.zeros_like(objects)).abs()
    shape_errors = _centred(errors, on_solid, objects).abs()
    slopes = _slope_error(errors, weights, objects, apart=2) + _slope_error(errors, weights, objects, apart=8)
    spreads = _spread_loss(found["log_distance_spread"], distance_errors, weights)
    spreads = spreads + _spread_loss(found["log_shape_spread"], shape_errors, on_solid)
    return {
        "distance": 5 * _mean(distance_errors, weights),
        "shape": 10 * _mean(shape_errors, on_solid),
        "slopes": 5 * slopes,
        "depth_spreads": 0.08 * spreads,
    }


def thickness_losses(found: Outputs, thickness: Map, objects: Int[Tensor, "b h w"]) -> dict[str, Tensor]:
    on_solid = (objects > 0).float()
    errors = (found["log_thickness"] - thickness.clamp_min(THINNEST).log()).abs()
    return {
        "thickness": 0.8 * _mean(errors, on_solid),
        "thickness_spread": 0.08 * _spread_loss(found["log_thickness_spread"], errors, on_solid),
    }


def _mean(values: Map, weights: Map) -> Float[Tensor, ""]:
    """Each picture counts alike, unless it has very few pixels to offer."""
    return ((values * weights).sum((1, 2)) / weights.sum((1, 2)).clamp_min(300)).mean()


def _centred(errors: Map, weights: Map, groups: Int[Tensor, "b h w"]) -> Map:
    """Subtract the weighted mean of each group of pixels."""

    def totals(values: Map) -> Float[Tensor, "b groups"]:
        return values.new_zeros(len(values), MOST_OBJECTS).scatter_add(1, groups.flatten(1), values.flatten(1))

    means = totals(errors * weights) / totals(weights).clamp_min(1e-3)
    return errors - means.gather(1, groups.flatten(1)).view_as(errors)


def _slope_error(errors: Map, weights: Map, objects: Int[Tensor, "b h w"], apart: int) -> Float[Tensor, ""]:
    """Measure how the error changes between pixels of one object that lie so far apart, down and across."""
    total = errors.new_zeros(())
    for axis in (1, 2):
        length = errors.shape[axis] - apart
        first, second = (
            [maps.narrow(axis, start, length) for maps in (errors, weights, objects)] for start in (0, apart)
        )
        both = torch.minimum(first[1], second[1]) * (first[2] == second[2])
        total = total + _mean((first[0] - second[0]).abs(), both) / 2
    return total


def _spread_loss(log_spread: Map, errors: Map, weights: Map) -> Float[Tensor, ""]:
    """This is a Laplace likelihood.

    It teaches the spread alone, so that a hard pixel cannot excuse its error by doubt.
    """
    return _mean((errors.detach() + 1e-3) / log_spread.exp() + log_spread, weights)
