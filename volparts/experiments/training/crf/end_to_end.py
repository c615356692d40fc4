"""Training the cue decoder and the potentials together, by the CRF's exact likelihood."""

from collections.abc import Sequence
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from volparts.common.devices import torch_defaults
from volparts.common.tensors import moved
from volparts.components import AspectDatabase
from volparts.config import Settings
from volparts.crf import Potentials
from volparts.cues import LearnedCues
from volparts.data.cache import Sample
from volparts.experiments.training.crf.graphs import example_of, find_cycles
from volparts.experiments.training.crf.module import likelihood_loss
from volparts.experiments.training.crf.scenes import Seen
from volparts.experiments.training.loop import Task
from volparts.geometry import Cameras

# Shares of `crf.learning_rate`. The fit reads the same cues, and nothing here holds them to their meaning.
POTENTIALS_RATE = 0.1
DECODER_RATE = 0.005


class EndToEndModule(Task):
    """Each step finds the faces afresh, in the cues of the decoder as it then is."""

    def __init__(
        self,
        front_end: LearnedCues,
        potentials: Potentials,
        aspects: AspectDatabase,
        settings: Settings,
        learning_rate: float,
    ) -> None:
        super().__init__()
        self.decoder = front_end.decoder
        self.potentials = potentials
        self.fixed = front_end, aspects  # in a tuple, so that they are neither saved nor synchronised
        self.settings = settings
        self.learning_rate = learning_rate

    @staticmethod
    def collate(samples: list[Sample]) -> list[Sample]:
        return samples

    def train(self, mode: bool = True) -> "EndToEndModule":
        """Batch normalisation keeps its statistics, which padding would spoil."""
        super().train(mode)
        self.decoder.eval()
        return self

    def on_train_start(self) -> None:
        front_end, aspects = self.fixed
        for module in (front_end, aspects.detector, *aspects.spaces):
            module.to(self.device)

    def on_validation_start(self) -> None:
        with torch_defaults():
            self.on_train_start()

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        return batch  # the front end takes its pictures from the host

    def training_step(self, shared: tuple[list[Sample], float]) -> Tensor:
        with torch_defaults(gradients=True):
            loss = shared[1] * self._loss(shared[0])
        self.record("train_loss", loss)
        # Every rank must give every weight a gradient, even if its scenes hold no face or no triple.
        return loss + 0 * sum(weight.sum() for weight in self.parameters())

    def validation_step(self, shared: tuple[list[Sample], float], _: int) -> None:
        with torch_defaults():  # what the stages cache must not be made in inference mode
            self.record("val_loss", shared[1] * self._loss(shared[0]))

    def configure_optimizers(self) -> Any:
        rates = (self.potentials, POTENTIALS_RATE), (self.decoder, DECODER_RATE)
        groups = [{"params": module.parameters(), "lr": share * self.learning_rate} for module, share in rates]
        optimiser = torch.optim.AdamW(groups, weight_decay=0)
        return [optimiser], [self.schedule(optimiser)]

    def _loss(self, samples: Sequence[Sample]) -> Float[Tensor, ""]:
        front_end, aspects = self.fixed
        scenes = [Seen.unpack(sample, aspects.labels.vocabulary) for sample in samples]
        cameras = Cameras.of([seen.view.camera for seen in scenes], self.device)
        cues = front_end([seen.view for seen in scenes], cameras)
        cycles = find_cycles(scenes, cues, aspects, self.settings)
        if (example := example_of(scenes, cycles, cues, cameras, aspects, self.settings)) is None:
            return torch.zeros((), device=self.device)
        return likelihood_loss(self.potentials(example.features), moved(example, self.device))
