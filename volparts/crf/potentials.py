"""Equation 1 of the paper, with small MLPs for its feature functions."""

import itertools
from collections.abc import Collection, Sequence

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from volparts.common.standardise import Standardise
from volparts.common.tensors import moved
from volparts.crf.features import Features
from volparts.crf.labelings import IMPOSSIBLE
from volparts.crf.layout import CLIQUE_LAYOUTS, LABEL_LAYOUT, OUTLINE_LAYOUT, RIVAL_COLUMNS, Layout, columns
from volparts.vocabulary import Labels
from volparts.vocabulary.labels import ORDERS

# How fast a label's own weights learn, beside its family's. Most labels of a large vocabulary are seldom seen.
OWN_EMBEDDING, OWN_READOUT = 0.3, 0.1


class Potential(nn.Module):
    """Scores every label of a clique. Each label sees how well the best of every family fits."""

    families: Int[Tensor, " labels"]

    def __init__(self, layout: Layout, without: Collection[str], families: Sequence[int], width: int) -> None:
        super().__init__()
        self.columns, self.label_columns = columns(layout, without), columns(LABEL_LAYOUT, without)
        self.rival_columns = [column for column in RIVAL_COLUMNS if column in self.label_columns]
        self.register_buffer("families", torch.tensor(families, dtype=torch.long))
        count, rivals = len(set(families)), len(self.rival_columns)
        inputs, label_inputs = len(self.columns) + count * rivals, len(self.label_columns) + 2 * rivals
        self.standardise, self.standardise_labels = Standardise(inputs), Standardise(label_inputs)
        self.shared, self.own = nn.Linear(inputs, width), nn.Linear(label_inputs, width, bias=False)
        self.embedding = nn.Parameter(0.5 * torch.randn(count, width))
        self.hidden = nn.Sequential(nn.SiLU(), nn.Linear(width, width), nn.SiLU())
        self.readout = nn.Parameter(torch.zeros(count, width))
        self.own_embedding, self.own_readout = (nn.Parameter(torch.zeros(len(families), width)) for _ in range(2))
        self.common = nn.Linear(width, 1)

    def forward(self, features: Float[Tensor, "g f"], labels: Float[Tensor, "g labels l"]) -> Float[Tensor, "g labels"]:
        if not len(self.families):  # as for three faces, in a vocabulary of cylinders
            return features[:, :0]
        misfits = labels[..., self.rival_columns]
        best = misfits.new_zeros(len(misfits), len(self.embedding), misfits.shape[2])
        best = best.scatter_reduce(1, self.families[:, None].expand_as(misfits), misfits, "amin", include_self=False)
        shared = self.shared(self.standardise(torch.cat([features[:, self.columns], best.flatten(1)], 1)))
        by_label = [labels[..., self.label_columns], best[:, self.families], best.amin(1, True).expand_as(misfits)]
        embedding = self.embedding[self.families] + OWN_EMBEDDING * self.own_embedding
        hidden = self.hidden(shared[:, None] + self.own(self.standardise_labels(torch.cat(by_label, 2))) + embedding)
        readout = self.readout[self.families] + OWN_READOUT * self.own_readout
        return self.common(hidden)[..., 0] + (hidden * readout).sum(2)


class Potentials(nn.Module):
    """The f, r and rr potentials and the selection penalty, plus a potential for each part as a whole.

    The ff, fr and rr constraints need no weights: a candidate part satisfies fr and rr by construction, because one
    label fixes those of all its faces and pairs, and the circuit holds only sets of candidates that satisfy ff.
    """

    def __init__(
        self, labels: Labels, width: int, without: Collection[str], families: Sequence[Sequence[int]] | None = None
    ) -> None:
        """`without` names groups of features to ignore. Labels of one family share weights: by default, a volume's."""
        super().__init__()
        names = [[label.volume for label in same_order] for same_order in labels.by_order]
        families = families or [np.unique(volumes, return_inverse=True)[1].tolist() for volumes in names]
        self.without = sorted(without)
        self.cliques = nn.ModuleList(Potential(CLIQUE_LAYOUTS[n], without, families[n - 1], width) for n in ORDERS)
        self.parts = nn.ModuleList(Potential(OUTLINE_LAYOUT, without, family, width) for family in families)
        self.selection_penalty = nn.Parameter(torch.tensor(2.0))
        self.most_labels = max(map(len, families))
        self.face_labels = [[labels.restricted(order, (slot,)) for slot in range(order)] for order in ORDERS]
        self.pair_labels = [
            [labels.restricted(order, slots) for slots in itertools.combinations(range(order), 2)] for order in ORDERS
        ]

    def forward(self, features: Features) -> Float[Tensor, "groups labels"]:
        """The score of every candidate part, on the weights' device."""
        features = moved(features, self.selection_penalty.device)
        return self.combine(features, self.terms(features))

    def terms(self, features: Features) -> list[Float[Tensor, "g labels"]]:
        """f, r and rr; then the potentials of whole parts of one, two and three faces."""
        return [
            *(potential(c.features, c.labels) for potential, c in zip(self.cliques, features, strict=True)),
            *(potential(c.outline, c.labels) for potential, c in zip(self.parts, features, strict=True)),
        ]

    def combine(self, features: Features, terms: list[Float[Tensor, "g labels"]]) -> Float[Tensor, "groups labels"]:
        f, r, rr, *wholes = terms
        # Index -1 picks the extra row, for a pair of faces that do not touch in the photo, or the extra column,
        # for a pair that need not touch under the label.
        r = nn.functional.pad(torch.cat([r, r.new_full((1, r.shape[1]), IMPOSSIBLE)]), (0, 1))
        scores = f.new_full((sum(len(cliques.slots) for cliques in features), self.most_labels), IMPOSSIBLE)
        for index, cliques in enumerate(features):
            score = wholes[index] + (rr if index == 2 else 0)
            for faces, labels in zip(cliques.faces.T, self.face_labels[index], strict=True):
                score = score + f[faces][:, labels] - self.selection_penalty
            for pairs, labels in zip(cliques.pairs.T, self.pair_labels[index], strict=True):
                score = score + r[pairs][:, labels]
            scores[cliques.slots, : score.shape[1]] = score
        return scores
