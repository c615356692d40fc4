"""Training the CRF's potentials: together by exact likelihood, or each by itself."""

from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from volparts.crf import Labelings, Potentials
from volparts.crf.labelings import IMPOSSIBLE
from volparts.data.cache import Sample
from volparts.experiments.training.crf.graphs import Example, collate
from volparts.experiments.training.loop import Task


class PartModule(Task):
    def __init__(self, potentials: Potentials, learning_rate: float, joint: bool) -> None:
        super().__init__()
        self.potentials = potentials
        self.learning_rate = learning_rate
        self.joint = joint

    @staticmethod
    def collate(samples: list[Sample]) -> Example:
        return collate(samples)

    def training_step(self, shared: tuple[Example, float]) -> Tensor:
        batch, share = shared
        terms = self.potentials.terms(batch.features)
        # Trained apart, the potentials leave only the selection penalty to the likelihood.
        scores = self.potentials.combine(batch.features, terms if self.joint else [term.detach() for term in terms])
        loss = likelihood_loss(scores, batch) + (0 if self.joint else self._classifier_loss(terms, batch))
        self.record("train_loss", share * loss)
        return share * loss

    def validation_step(self, shared: tuple[Example, float], _: int) -> None:
        batch, share = shared
        self.record("val_loss", share * likelihood_loss(self.potentials(batch.features), batch))

    def configure_optimizers(self) -> Any:
        optimiser = torch.optim.AdamW(self.parameters(), self.learning_rate, weight_decay=0.1, fused=True)
        return [optimiser], [self.schedule(optimiser)]

    def _classifier_loss(self, terms: list[Float[Tensor, "g labels"]], batch: Example) -> Float[Tensor, ""]:
        """Each potential names its clique's label, or "none", whose score is 0."""
        # A clique's right labels are those that add to the score of a right candidate.
        probes = [torch.zeros_like(term, requires_grad=True) for term in terms]
        total = self.potentials.combine(batch.features, probes)[batch.truth.explains >= 0].sum()
        losses = []
        for term, used in zip(terms, torch.autograd.grad(total, probes), strict=True):
            right = torch.cat([used > 0, ~(used > 0).any(1, keepdim=True)], 1)
            chances = torch.nn.functional.pad(term, (0, 1)).log_softmax(1)
            losses.append(-chances.masked_fill(~right, IMPOSSIBLE).logsumexp(1).sum())
        return torch.stack(losses).sum() / len(batch.circuit.roots)


def likelihood_loss(scores: Float[Tensor, "groups labels"], batch: Example) -> Float[Tensor, ""]:
    likelihood = Labelings(batch.circuit, scores).log_likelihood(batch.truth.explains, batch.truth.optional)
    return -likelihood / len(batch.circuit.roots)
