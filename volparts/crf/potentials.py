"""Equation 1 of the paper, with small MLPs for its feature functions."""

import itertools

import torch
from jaxtyping import Float
from torch import Tensor, nn

from volparts.aspects import Labels
from volparts.aspects.labels import ORDERS
from volparts.crf.features import CLIQUE_FEATURES, LABEL_FEATURES, OUTLINE_FEATURES, Evidence
from volparts.crf.labelings import IMPOSSIBLE

RIVAL_FEATURES = [0, 10, 11]  # distance, and blended misfit in outline and in normals


class Potential(nn.Module):
    """Scores every label of a clique. As in the paper, each label sees how well all the others fit."""

    def __init__(self, features: int, labels: int, width: int) -> None:
        super().__init__()
        inputs = features + labels * len(RIVAL_FEATURES)
        self.standardise, self.standardise_labels = Standardise(inputs), Standardise(LABEL_FEATURES)
        self.shared, self.own = nn.Linear(inputs, width), nn.Linear(LABEL_FEATURES, width, bias=False)
        self.embedding = nn.Parameter(0.5 * torch.randn(labels, width))
        self.hidden = nn.Sequential(nn.SiLU(), nn.Linear(width, width), nn.SiLU())
        self.readout = nn.Parameter(torch.zeros(labels, width))
        self.common = nn.Linear(width, 1)

    def forward(self, features: Float[Tensor, "g f"], labels: Float[Tensor, "g labels l"]) -> Float[Tensor, "g labels"]:
        shared = self.shared(self.standardise(torch.cat([features, labels[..., RIVAL_FEATURES].flatten(1)], 1)))
        hidden = self.hidden(shared[:, None] + self.own(self.standardise_labels(labels)) + self.embedding)
        return self.common(hidden)[..., 0] + (hidden * self.readout).sum(2)


class Standardise(nn.Module):
    """Takes its mean and spread from the first data that it is shown in training, and then keeps them."""

    mean: Tensor
    spread: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("spread", torch.zeros(width))

    def forward(self, values: Float[Tensor, "*n width"]) -> Float[Tensor, "*n width"]:
        if self.training and values.numel() and not self.spread.any():
            rows = values.detach().flatten(0, -2)
            self.mean, self.spread = rows.mean(0), rows.std(0, correction=0) + 0.05
        return ((values - self.mean) / self.spread.clamp_min(0.05)).clamp(-8, 8)


class Potentials(nn.Module):
    """The f, r and rr potentials and the selection penalty, plus a potential for each part as a whole.

    The ff, fr and rr constraints need no weights: a candidate part satisfies fr and rr by construction, because one
    label fixes those of all its faces and pairs, and the circuit holds only sets of candidates that satisfy ff.
    """

    def __init__(self, labels: Labels, width: int) -> None:
        super().__init__()
        counts = {order: len(labels.of_order(order)) for order in ORDERS}
        self.cliques = nn.ModuleList(Potential(CLIQUE_FEATURES[order], counts[order], width) for order in ORDERS)
        self.parts = nn.ModuleList(Potential(OUTLINE_FEATURES, counts[order], width) for order in ORDERS)
        self.selection_penalty = nn.Parameter(torch.tensor(2.0))
        self.most_labels = max(counts.values())
        self.face_labels = [[labels.restricted(order, (slot,)) for slot in range(order)] for order in ORDERS]
        self.pair_labels = [
            [labels.restricted(order, slots) for slots in itertools.combinations(range(order), 2)] for order in ORDERS
        ]

    def forward(self, evidence: Evidence) -> Float[Tensor, "groups labels"]:
        """The score of every candidate part."""
        f, r, rr = (potential(c.features, c.labels) for potential, c in zip(self.cliques, evidence, strict=True))
        # Index -1 picks the extra row, for a pair of faces that do not touch in the photo, or the extra column,
        # for a pair that need not touch under the label.
        r = nn.functional.pad(nn.functional.pad(r, (0, 0, 0, 1), value=IMPOSSIBLE), (0, 1))
        scores = f.new_full((sum(len(cliques.slots) for cliques in evidence), self.most_labels), IMPOSSIBLE)
        for index, cliques in enumerate(evidence):
            score = self.parts[index](cliques.outline, cliques.labels) + (rr if index == 2 else 0)
            for faces, labels in zip(cliques.faces.T, self.face_labels[index], strict=True):
                score = score + f[faces][:, labels] - self.selection_penalty
            for pairs, labels in zip(cliques.pairs.T, self.pair_labels[index], strict=True):
                score = score + r[pairs][:, labels]
            scores[cliques.slots, : score.shape[1]] = score
        return scores
