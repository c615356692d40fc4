"""The cue decoder's losses."""

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional

from volparts.cues.backbone import CELL
from volparts.cues.decoder import Outputs
from volparts.cues.maps import TRAIT_STEP, TRAITS
from volparts.data.cache import Sample
from volparts.experiments.training.cues.curvatures import curvature_loss
from volparts.experiments.training.cues.solid_losses import depth_losses, thickness_losses

APART = 3  # pixels of the normals' maps, over which their turning is compared


def cue_losses(found: Outputs, batch: Sample) -> dict[str, Tensor]:
    """Compare the decoder's outputs with a batch of `render_example`'s."""
    boundary, crease = batch["edges"].float().unbind(1)
    foreground, hidden = (batch["masks"] / 255).unbind(1)
    solid, outline, wall = (batch["solids"] / 255).unbind(1)
    traits, trait_weights = batch["traits"].float().unbind(1)
    coarse_ground = traits[:, TRAITS.index("coarse_ground"), None]
    ground = functional.interpolate(coarse_ground, scale_factor=2, mode="bilinear")[:, 0]
    objects = batch["objects"].long()
    normals = torch.stack([found["normals"], found["surface_normals"]], 1)
    trait_losses = _trait_losses(torch.stack([found[name] for name in TRAITS], 1), traits, trait_weights)
    return {
        "boundary": _sparse_loss(found["boundary"], boundary),
        "crease": _sparse_loss(found["crease"], crease),
        "foreground": 2 * functional.binary_cross_entropy_with_logits(found["foreground"], foreground),
        "hidden": 0.25 * _sparse_loss(found["hidden"], hidden),
        **_normal_losses(normals, batch["normals"] / 127, foreground),
        **{name: 0.23 * loss for name, loss in zip(TRAITS, trait_losses, strict=True)},
        **_perspective_losses(found, batch["up"].float(), batch["focal"]),
        "solid": 2.5 * functional.binary_cross_entropy_with_logits(found["solid"], solid),
        "outline": 0.4 * _sparse_loss(found["outline"], outline),
        "floor": 0.3 * functional.binary_cross_entropy_with_logits(found["ground"], ground),
        "wall": 0.2 * functional.binary_cross_entropy_with_logits(found["wall"], wall),
        **depth_losses(found, batch["depth"].float(), objects),
        **thickness_losses(found, batch["thickness"].float(), objects),
        "surface_labels": 0.4 * curvature_loss(found, batch["curvatures"].float()),
    }


def _sparse_loss(logits: Float[Tensor, "b h w"], truth: Float[Tensor, "b h w"]) -> Float[Tensor, ""]:
    """Add a cross-entropy that favours the rare positives to a Dice term that keeps lines thin."""
    entropy = functional.binary_cross_entropy_with_logits(logits, truth, pos_weight=logits.new_full((), 3.0))
    found = logits.sigmoid()
    return 6 * entropy + 0.5 * (1 - 2 * (found * truth).sum() / (found.sum() + truth.sum() + 1))


def _trait_losses(
    logits: Float[Tensor, "b traits h w"], truth: Float[Tensor, "b traits h w"], weights: Float[Tensor, "b traits h w"]
) -> Float[Tensor, " traits"]:
    """Return each trait's cross-entropy. The `truth` is already multiplied by the `weights`."""
    totals = (weights * functional.softplus(logits) - truth * logits).sum((0, 2, 3))
    return totals / (weights.sum((0, 2, 3)) + 50)


def _perspective_losses(found: Outputs, up: Float[Tensor, "b 3 h w"], focal: Float[Tensor, " b"]) -> dict[str, Tensor]:
    """These are Laplace likelihoods, so that each patch also learns how far it can be believed."""
    side = CELL * found["log_focal"][0].numel() ** 0.5
    up_error = ((found["up"] - functional.avg_pool2d(up, CELL // TRAIT_STEP)).square().sum(1) + 1e-4).sqrt()
    focal_error = (found["log_focal"] - (focal / side).log()[:, None, None]).abs()
    return {
        "up": 0.12 * (up_error / found["log_up_spread"].exp() + found["log_up_spread"]).mean(),
        "focal": 0.08 * (focal_error / found["log_focal_spread"].exp() + found["log_focal_spread"]).mean(),
    }


def _normal_losses(
    found: Float[Tensor, "b 2 3 h w"], truth: Float[Tensor, "b 2 3 h w"], foreground: Float[Tensor, "b h w"]
) -> dict[str, Tensor]:
    """Compare the normals, and how they turn within a surface, which tells a flat face from a gently curved one."""

    def mean_error(errors: Float[Tensor, "b 2 c y x"], weight: Float[Tensor, "b 2 y x"]) -> Float[Tensor, " 2"]:
        return ((errors.square().sum(2) + 1e-4).sqrt() * weight).sum((0, 2, 3)) / weight.sum((0, 2, 3)).clamp_min(1)

    turns = _turning(truth)
    turned = turns.square().sum(2).sqrt()
    # The floor fills most pictures, and matters least.
    shaped = torch.maximum(foreground, functional.pad(turned[:, 1] > 0.06, (0, APART, 0, APART)))
    weight = (truth.square().sum(2) > 0.25) * torch.stack([foreground, 0.1 + shaped], 1)
    volume, surface = mean_error(found - truth, weight)
    curvature = mean_error(_turning(found) - turns, weight[..., :-APART, :-APART] * (turned < 0.6))
    return {"normals": 2 * volume + surface, "curvature": 1.5 * curvature.sum()}


def _turning(normals: Float[Tensor, "*b 3 h w"]) -> Float[Tensor, "*b 6 y x"]:
    """Measure how the normals change, down and across."""
    here = normals[..., :-APART, :-APART]
    return torch.cat([normals[..., APART:, :-APART] - here, normals[..., :-APART, APART:] - here], -3)
