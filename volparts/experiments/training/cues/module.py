"""The Lightning module that trains the cue decoder."""

from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.data import default_collate

from volparts.common.devices import mixed_precision
from volparts.cues.backbone import Backbone
from volparts.cues.decoder import Decoder
from volparts.data.cache import Sample
from volparts.experiments.training.cues.data import augment
from volparts.experiments.training.cues.losses import cue_losses
from volparts.experiments.training.loop import Task

DROPOUT = 0.1  # of the tokens' channels
KEPT = 0.3  # of a network that is trained further; the blend beats both ends, which fit their own scenes too well


class CueModule(Task):
    def __init__(self, decoder: Decoder, backbone_folder: Path, learning_rate: float, blended: bool) -> None:
        """If it is `blended`, training ends on a blend with the weights as they are now."""
        super().__init__()
        self.decoder = decoder
        self.backbone_folder = backbone_folder
        self.learning_rate = learning_rate
        self.automatic_optimization = False  # there are two optimisers
        weights = self.state_dict() if blended else {}
        self.start = {name: weight.clone() for name, weight in weights.items() if weight.is_floating_point()}

    @staticmethod
    def collate(records: list[Sample]) -> Sample:
        return default_collate(records)

    @cached_property
    def backbone(self) -> Backbone:
        """It is no child module, so that it is neither saved nor synchronised."""
        return Backbone(self.backbone_folder).to(self.device)

    def losses(self, batch: Sample) -> dict[str, Tensor]:
        images = batch["image"] / 255
        tokens = batch["tokens"][:, 0] if "tokens" in batch else self.backbone(images)
        kept = functional.dropout(images.new_ones(len(tokens), 1, 1, tokens.shape[-1]), DROPOUT, self.training)
        with mixed_precision(self.device):
            outputs = self.decoder(images, tokens * kept)
        return cue_losses(outputs, batch)

    def training_step(self, shared: tuple[Sample, float]) -> None:
        batch, share = shared
        loss = share * torch.stack(list(self.losses(augment(batch)).values())).sum()
        self.zero_grad()
        self.manual_backward(loss)
        torch.nn.utils.clip_grad_norm_(self.parameters(), 2.0)
        for stepper in (*self.optimizers(), *self.lr_schedulers()):  # type: ignore[misc]
            stepper.step()
        self.record("train_loss", loss)

    def validation_step(self, shared: tuple[Sample, float], _: int) -> None:
        batch, share = shared
        for name, loss in self.losses(batch).items():
            self.record(f"val_{name}", share * loss)

    def on_fit_end(self) -> None:
        weights = self.state_dict()
        for name, start in self.start.items():
            weights[name].lerp_(start.to(weights[name]), KEPT)

    def configure_optimizers(self) -> Any:
        matrices = [weight for weight in self.parameters() if weight.ndim == 2]
        others = [weight for weight in self.parameters() if weight.ndim != 2]
        optimisers = [
            torch.optim.Muon(matrices, self.learning_rate, weight_decay=0.05, adjust_lr_fn="match_rms_adamw"),
            torch.optim.AdamW(others, self.learning_rate, weight_decay=0, fused=True),
        ]
        return optimisers, [self.schedule(optimiser)["scheduler"] for optimiser in optimisers]
