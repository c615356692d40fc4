"""The cue decoder's losses and optimisers."""

from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional
from torch.utils.data import default_collate

from volparts.cues.decoder import Decoder
from volparts.devices import mixed_precision
from volparts.training.cache import Record
from volparts.training.fitting import Task


class CueModule(Task):
    def __init__(self, decoder: Decoder, learning_rate: float) -> None:
        super().__init__()
        self.decoder, self.learning_rate = decoder, learning_rate
        self.automatic_optimization = False  # there are two optimisers

    def collate(self, records: list[Record]) -> Record:
        return default_collate(records)

    def losses(self, batch: Record) -> dict[str, Tensor]:
        images, tokens = batch["image"] / 255, batch["tokens"]
        if self.training:  # the tokens are cached, so this is all the augmentation that they can take
            tokens = tokens * (torch.rand(len(tokens), 1, 1, tokens.shape[-1], device=self.device) > 0.1)
            images = images[:, torch.randperm(3)] * torch.empty_like(images[:, :, :1, :1]).uniform_(0.8, 1.15)
        with mixed_precision(self.device):
            predicted = self.decoder(images, tokens)
        edges, masks, normals = batch["edges"].float(), batch["masks"] / 255, batch["normals"] / 127
        known = normals.square().sum(2) > 0.25
        # The floor fills most pictures, and matters least.
        weight = known * torch.stack([masks[:, 0], 0.1 + masks[:, 0]], 1)
        error = ((predicted.normals - normals).square().sum(2) + 1e-4).sqrt()
        volume_error, surface_error = (error * weight).sum((0, 2, 3)) / weight.sum((0, 2, 3)).clamp_min(1)
        return {
            "boundary": _sparse_loss(predicted.edges[:, 0], edges[:, 0]),
            "crease": _sparse_loss(predicted.edges[:, 1], edges[:, 1]),
            "foreground": 2 * functional.binary_cross_entropy_with_logits(predicted.masks[:, 0], masks[:, 0]),
            "hidden": 0.25 * _sparse_loss(predicted.masks[:, 1], masks[:, 1]),
            "normals": 2 * volume_error + 0.5 * surface_error,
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

    def configure_optimizers(self) -> Any:
        matrices = [weight for weight in self.parameters() if weight.ndim == 2]
        others = [weight for weight in self.parameters() if weight.ndim != 2]
        optimisers = [
            torch.optim.Muon(matrices, self.learning_rate, weight_decay=0.05, adjust_lr_fn="match_rms_adamw"),
            torch.optim.AdamW(others, self.learning_rate, weight_decay=0),
        ]
        return optimisers, [self.schedule(optimiser)["scheduler"] for optimiser in optimisers]


def _sparse_loss(logits: Float[Tensor, "b h w"], truth: Float[Tensor, "b h w"]) -> Float[Tensor, ""]:
    """Cross-entropy that favours the rare positives, plus a Dice term that keeps lines thin."""
    entropy = functional.binary_cross_entropy_with_logits(logits, truth, pos_weight=logits.new_tensor(3.0))
    found = logits.sigmoid()
    return 6 * entropy + 0.5 * (1 - 2 * (found * truth).sum() / (found.sum() + truth.sum() + 1))
