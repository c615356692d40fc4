"""What the training of the cue network and of the curvature network share."""

from typing import Any

import torch
from jaxtyping import Float, Int8
from torch import Tensor, nn
from torch.utils.data import default_collate

from volparts.common.devices import mixed_precision
from volparts.data.cache import Sample
from volparts.experiments.training.cues.data import augment
from volparts.experiments.training.loop import Task

DROPOUT = 0.1  # of the tokens' channels
KEPT = 0.3  # of a network that is trained further; the blend beats both ends, which fit their own scenes too well


class MapTask(Task):
    def __init__(self, learning_rate: float) -> None:
        super().__init__()
        self.learning_rate = learning_rate
        self.automatic_optimization = False  # there are two optimisers
        self.start: dict[str, Tensor] = {}

    @staticmethod
    def collate(records: list[Sample]) -> Sample:
        return default_collate(records)

    def losses(self, batch: Sample) -> dict[str, Tensor]:
        raise NotImplementedError

    def predict(self, network: nn.Module, images: Float[Tensor, "b 3 h w"], tokens: Int8[Tensor, "b y x c"]) -> Any:
        kept = nn.functional.dropout(images.new_ones(len(tokens), 1, 1, tokens.shape[-1]), DROPOUT, self.training)
        with mixed_precision(self.device):
            return network(images, tokens * kept)

    def training_step(self, shared: tuple[Sample, float]) -> None:
        loss = shared[1] * torch.stack(list(self.losses(augment(shared[0])).values())).sum()
        self.zero_grad()
        self.manual_backward(loss)
        torch.nn.utils.clip_grad_norm_(self.parameters(), 2.0)
        for stepper in (*self.optimizers(), *self.lr_schedulers()):  # type: ignore[misc]
            stepper.step()
        self.record("train_loss", loss)

    def validation_step(self, shared: tuple[Sample, float], _: int) -> None:
        for name, loss in self.losses(shared[0]).items():
            self.record(f"val_{name}", shared[1] * loss)

    def keep_start(self) -> None:
        """Training will end on a blend with the weights as they are now."""
        self.start = {name: weight.clone() for name, weight in self.state_dict().items() if weight.is_floating_point()}

    def on_fit_end(self) -> None:
        weights = self.state_dict()
        for name, start in self.start.items():
            weights[name].lerp_(start.to(weights[name]), KEPT)

    def configure_optimizers(self) -> Any:
        trained = [weight for weight in self.parameters() if weight.requires_grad]
        matrices = [weight for weight in trained if weight.ndim == 2]
        others = [weight for weight in trained if weight.ndim != 2]
        optimisers = [
            torch.optim.Muon(matrices, self.learning_rate, weight_decay=0.05, adjust_lr_fn="match_rms_adamw"),
            torch.optim.AdamW(others, self.learning_rate, weight_decay=0, fused=True),
        ]
        return optimisers, [self.schedule(optimiser)["scheduler"] for optimiser in optimisers]


def turning(normals: Float[Tensor, "*b 3 h w"], apart: int) -> Float[Tensor, "*b 6 y x"]:
    """How the normals change over so many pixels, down and across."""
    down, across = normals[..., apart:, :-apart], normals[..., :-apart, apart:]
    return torch.cat([change - normals[..., :-apart, :-apart] for change in (down, across)], -3)
