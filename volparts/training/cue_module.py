"""The cue decoder's losses and optimisers."""

from copy import deepcopy
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional
from torch.utils.data import default_collate

from volparts.cues.backbone import Backbone
from volparts.cues.decoder import Decoder
from volparts.devices import mixed_precision
from volparts.training.cache import Record
from volparts.training.cue_data import varied
from volparts.training.fitting import Task

DROPOUT = 0.1  # of the tokens' channels
KEPT = 0.3  # of a network that is trained further; the blend beats both ends, which fit their own scenes too well
APART = 3  # pixels of the normals' maps, over which their turning is compared


class CueModule(Task):
    def __init__(self, decoder: Decoder, backbone_folder: Path, learning_rate: float, further: bool) -> None:
        super().__init__()
        self.start = deepcopy(decoder.state_dict()) if further else {}
        self.decoder, self.backbone_folder, self.learning_rate = decoder, backbone_folder, learning_rate
        self.automatic_optimization = False  # there are two optimisers

    @cached_property
    def backbone(self) -> Backbone:
        """Not a child module, so that it is neither saved nor synchronised."""
        return Backbone(self.backbone_folder, self.device)

    @staticmethod
    def collate(records: list[Record]) -> Record:
        return default_collate(records)

    def losses(self, batch: Record) -> dict[str, Tensor]:
        batch = varied(batch) if self.training else batch
        images = batch["image"] / 255
        tokens = batch["tokens"] if "tokens" in batch else self.backbone(images)
        kept = functional.dropout(images.new_ones(len(tokens), 1, 1, tokens.shape[-1]), DROPOUT, self.training)
        with mixed_precision(self.device):
            predicted = self.decoder(images, tokens * kept)
        edges, masks, normals = batch["edges"].float(), batch["masks"] / 255, batch["normals"] / 127
        return {
            "boundary": _sparse_loss(predicted.edges[:, 0], edges[:, 0]),
            "crease": _sparse_loss(predicted.edges[:, 1], edges[:, 1]),
            "foreground": 2 * functional.binary_cross_entropy_with_logits(predicted.masks[:, 0], masks[:, 0]),
            "hidden": 0.25 * _sparse_loss(predicted.masks[:, 1], masks[:, 1]),
            **_normal_losses(predicted.normals, normals, masks[:, 0]),
        }

    def training_step(self, shared: tuple[Record, float]) -> None:
        loss = shared[1] * torch.stack(list(self.losses(shared[0]).values())).sum()
        self.zero_grad()
        self.manual_backward(loss)
        torch.nn.utils.clip_grad_norm_(self.parameters(), 2.0)
        for stepper in (*self.optimizers(), *self.lr_schedulers()):  # type: ignore[misc]
            stepper.step()
        self.record("train_loss", loss)

    def validation_step(self, shared: tuple[Record, float], _: int) -> None:
        for name, loss in self.losses(shared[0]).items():
            self.record(f"val_{name}", shared[1] * loss)

    def on_fit_end(self) -> None:
        weights = self.decoder.state_dict()
        for name, start in self.start.items():
            if start.is_floating_point():
                weights[name].lerp_(start.to(weights[name]), KEPT)

    def configure_optimizers(self) -> Any:
        matrices = [weight for weight in self.parameters() if weight.ndim == 2]
        others = [weight for weight in self.parameters() if weight.ndim != 2]
        optimisers = [
            torch.optim.Muon(matrices, self.learning_rate, weight_decay=0.05, adjust_lr_fn="match_rms_adamw"),
            torch.optim.AdamW(others, self.learning_rate, weight_decay=0, fused=True),
        ]
        return optimisers, [self.schedule(optimiser)["scheduler"] for optimiser in optimisers]


def _sparse_loss(logits: Float[Tensor, "b h w"], truth: Float[Tensor, "b h w"]) -> Float[Tensor, ""]:
    """Cross-entropy that favours the rare positives, plus a Dice term that keeps lines thin."""
    entropy = functional.binary_cross_entropy_with_logits(logits, truth, pos_weight=logits.new_full((), 3.0))
    found = logits.sigmoid()
    return 6 * entropy + 0.5 * (1 - 2 * (found * truth).sum() / (found.sum() + truth.sum() + 1))


def _normal_losses(
    found: Float[Tensor, "b 2 3 h w"], truth: Float[Tensor, "b 2 3 h w"], foreground: Float[Tensor, "b h w"]
) -> dict[str, Tensor]:
    """Of the normals, and of how they turn within a surface, which tells a flat face from a gently curved one."""

    def turning(normals: Float[Tensor, "b 2 3 h w"]) -> Float[Tensor, "b 2 6 y x"]:
        down, across = normals[..., APART:, :-APART], normals[..., :-APART, APART:]
        return torch.cat([own - normals[..., :-APART, :-APART] for own in (down, across)], 2)

    def mean_error(errors: Float[Tensor, "b 2 c y x"], weight: Float[Tensor, "b 2 y x"]) -> Float[Tensor, " 2"]:
        return ((errors.square().sum(2) + 1e-4).sqrt() * weight).sum((0, 2, 3)) / weight.sum((0, 2, 3)).clamp_min(1)

    turns = turning(truth)
    turned = turns.square().sum(2).sqrt()
    # The floor fills most pictures, and matters least.
    shaped = torch.maximum(foreground, functional.pad(turned[:, 1] > 0.06, (0, APART, 0, APART)))
    weight = (truth.square().sum(2) > 0.25) * torch.stack([foreground, 0.1 + shaped], 1)
    volume, surface = mean_error(found - truth, weight)
    curvature = mean_error(turning(found) - turns, weight[..., :-APART, :-APART] * (turned < 0.6))
    return {"normals": 2 * volume + surface, "curvature": 1.5 * curvature.sum()}
