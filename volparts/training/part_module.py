"""Exact maximum likelihood for the CRF's potentials."""

from functools import partial
from typing import Any

import lightning
import torch
from torch import Tensor

from volparts.crf import Labelings, Potentials
from volparts.training.fitting import warm_then_cool
from volparts.training.part_data import Example


class PartModule(lightning.LightningModule):
    def __init__(self, potentials: Potentials, learning_rate: float) -> None:
        super().__init__()
        self.potentials, self.learning_rate = potentials, learning_rate

    def training_step(self, batch: Example) -> Tensor:
        loss = self._loss(Labelings(batch.circuit, self.potentials(batch.evidence)), batch)
        self.log("train_loss", loss, prog_bar=True, batch_size=len(batch.circuit.roots))
        return loss

    def validation_step(self, batch: Example) -> None:
        labelings = Labelings(batch.circuit, self.potentials(batch.evidence))
        right = [int(batch.truth.explains[candidate]) >= 0 for candidate in labelings.best()]
        self.log("val_loss", self._loss(labelings, batch), prog_bar=True, batch_size=len(batch.circuit.roots))
        self.log("val_precision", sum(right) / max(len(right), 1), batch_size=max(len(right), 1))

    def configure_optimizers(self) -> Any:
        optimiser = torch.optim.AdamW(self.parameters(), self.learning_rate, weight_decay=0.1, fused=True)
        factor = partial(warm_then_cool, steps=int(self.trainer.estimated_stepping_batches))
        return [optimiser], [{"scheduler": torch.optim.lr_scheduler.LambdaLR(optimiser, factor), "interval": "step"}]

    @staticmethod
    def _loss(labelings: Labelings, batch: Example) -> Tensor:
        return -labelings.log_likelihood(batch.truth.explains, batch.truth.optional) / len(batch.circuit.roots)
