"""The cue decoder's losses."""

from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional

from volparts.cues.backbone import CELL, Backbone
from volparts.cues.decoder import Decoder
from volparts.cues.maps import ATTRIBUTES, COMPOUND, GROUND, JOINT, TRAIT_STEP
from volparts.cues.solids import SolidMaps
from volparts.data.cache import Sample
from volparts.experiments.training.cues.curvatures import curvature_loss
from volparts.experiments.training.cues.map_task import MapTask, turning
from volparts.experiments.training.cues.solid_losses import depth_losses, thickness_losses

APART = 3  # pixels of the normals' maps, over which their turning is compared


class CueModule(MapTask):
    def __init__(
        self, decoder: Decoder, backbone_folder: Path, learning_rate: float, blended: bool, only_solids: bool
    ) -> None:
        """With `only_solids`, the cues that the CRF and the surface labeller read stay exactly as they are."""
        super().__init__(learning_rate)
        self.decoder, self.backbone_folder = decoder, backbone_folder
        self.only_solids = only_solids
        if only_solids:
            for name, layer in decoder.named_children():
                layer.requires_grad_(name == "solids")
        if blended:
            self.keep_start()

    def on_train_batch_start(self, *_: Any) -> None:
        if self.only_solids:  # frozen layers keep their batch statistics too
            for name, layer in self.decoder.named_children():
                layer.train(name == "solids")

    @cached_property
    def backbone(self) -> Backbone:
        """Not a child module, so that it is neither saved nor synchronised."""
        return Backbone(self.backbone_folder).to(self.device)

    def losses(self, batch: Sample) -> dict[str, Tensor]:
        images = batch["image"] / 255
        tokens = batch["tokens"][:, 0] if "tokens" in batch else self.backbone(images)
        predicted = self.predict(self.decoder, images, tokens)
        losses = _solid_losses(SolidMaps(*predicted.solids.unbind(1)), batch)
        losses["surface_labels"] = 0.4 * curvature_loss(predicted.curvature, batch["curvatures"].float())
        if self.only_solids:
            return losses
        edges, masks, normals = batch["edges"].float(), batch["masks"] / 255, batch["normals"] / 127
        return {
            "boundary": _sparse_loss(predicted.edges[:, 0], edges[:, 0]),
            "crease": _sparse_loss(predicted.edges[:, 1], edges[:, 1]),
            "foreground": 2 * functional.binary_cross_entropy_with_logits(predicted.masks[:, 0], masks[:, 0]),
            "hidden": 0.25 * _sparse_loss(predicted.masks[:, 1], masks[:, 1]),
            **_normal_losses(predicted.normals, normals, masks[:, 0]),
            **_trait_losses(predicted.traits, *batch["traits"].float().unbind(1)),
            **_perspective_losses(predicted.perspective, batch["up"].float(), batch["focal"]),
            **losses,
        }


def _solid_losses(found: SolidMaps, batch: Sample) -> dict[str, Tensor]:
    solid, outline, wall = (batch["solids"] / 255).unbind(1)
    ground = functional.interpolate(batch["traits"][:, :1, GROUND].float(), scale_factor=2, mode="bilinear")[:, 0]
    objects = batch["objects"].long()
    return {
        "solid": 2.5 * functional.binary_cross_entropy_with_logits(found.solid, solid),
        "outline": 0.4 * _sparse_loss(found.outline, outline),
        "floor": 0.3 * functional.binary_cross_entropy_with_logits(found.ground, ground),
        "wall": 0.2 * functional.binary_cross_entropy_with_logits(found.wall, wall),
        **depth_losses(found, batch["depth"].float(), objects),
        **thickness_losses(found, batch["thickness"].float(), objects),
    }


def _sparse_loss(logits: Float[Tensor, "b h w"], truth: Float[Tensor, "b h w"]) -> Float[Tensor, ""]:
    """Cross-entropy that favours the rare positives, plus a Dice term that keeps lines thin."""
    entropy = functional.binary_cross_entropy_with_logits(logits, truth, pos_weight=logits.new_full((), 3.0))
    found = logits.sigmoid()
    return 6 * entropy + 0.5 * (1 - 2 * (found * truth).sum() / (found.sum() + truth.sum() + 1))


def _trait_losses(
    logits: Float[Tensor, "b 7 h w"], truth: Float[Tensor, "b 7 h w"], weights: Float[Tensor, "b 7 h w"]
) -> dict[str, Tensor]:
    """Cross-entropies. The `truth` is already multiplied by the `weights`."""
    losses = (weights * functional.softplus(logits) - truth * logits).sum((0, 2, 3)) / (weights.sum((0, 2, 3)) + 50)
    return {
        "ground": 0.2 * losses[GROUND],
        "objects": 0.2 * (losses[COMPOUND] + losses[JOINT]),
        "attributes": 0.25 * losses[ATTRIBUTES].sum(),
    }


def _perspective_losses(
    found: Float[Tensor, "b 6 y x"], up: Float[Tensor, "b 3 h w"], focal: Float[Tensor, " b"]
) -> dict[str, Tensor]:
    """Laplace likelihoods, so that each patch also learns how far it can be believed."""
    side = CELL * found.shape[2:].numel() ** 0.5
    up_error = ((found[:, :3] - functional.avg_pool2d(up, CELL // TRAIT_STEP)).square().sum(1) + 1e-4).sqrt()
    focal_error = (found[:, 4] - (focal / side).log()[:, None, None]).abs()
    return {
        "up": 0.12 * (up_error / found[:, 3].exp() + found[:, 3]).mean(),
        "focal": 0.08 * (focal_error / found[:, 5].exp() + found[:, 5]).mean(),
    }


def _normal_losses(
    found: Float[Tensor, "b 2 3 h w"], truth: Float[Tensor, "b 2 3 h w"], foreground: Float[Tensor, "b h w"]
) -> dict[str, Tensor]:
    """Of the normals, and of how they turn within a surface, which tells a flat face from a gently curved one."""

    def mean_error(errors: Float[Tensor, "b 2 c y x"], weight: Float[Tensor, "b 2 y x"]) -> Float[Tensor, " 2"]:
        return ((errors.square().sum(2) + 1e-4).sqrt() * weight).sum((0, 2, 3)) / weight.sum((0, 2, 3)).clamp_min(1)

    turns = turning(truth, APART)
    turned = turns.square().sum(2).sqrt()
    # The floor fills most pictures, and matters least.
    shaped = torch.maximum(foreground, functional.pad(turned[:, 1] > 0.06, (0, APART, 0, APART)))
    weight = (truth.square().sum(2) > 0.25) * torch.stack([foreground, 0.1 + shaped], 1)
    volume, surface = mean_error(found - truth, weight)
    curvature = mean_error(turning(found, APART) - turns, weight[..., :-APART, :-APART] * (turned < 0.6))
    return {"normals": 2 * volume + surface, "curvature": 1.5 * curvature.sum()}
