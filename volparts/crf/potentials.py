"""Equation 1 of the paper, with small MLPs for its feature functions."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from volparts.common.standardise import Standardise
from volparts.common.tensors import moved
from volparts.crf.features import CLIQUE_TABLES, TABLES, Features
from volparts.crf.features.labels import COMPARED
from volparts.crf.labelings import IMPOSSIBLE
from volparts.vocabulary import Labels
from volparts.vocabulary.labels import ORDERS

# How fast a label's own weights learn, beside its family's. Most labels of a large vocabulary are seldom seen.
OWN_EMBEDDING = 0.3
OWN_READOUT = 0.1
Inputs = Mapping[str, Sequence[str]]  # the features that are read from each table


def _index(values: Sequence) -> Int[Tensor, "*n"]:
    """Make an index that follows its module to a device. A list would be copied there at every use."""
    return nn.Buffer(torch.tensor(values, dtype=torch.long), persistent=False)


def _columns(table: str, names: Sequence[str]) -> Int[Tensor, " n"]:
    return _index([list(TABLES[table]).index(name) for name in names])


class Potential(nn.Module):
    """Scores every label of a clique. Each label sees how well the best of every family fits."""

    def __init__(self, table: str, inputs: Inputs, families: Sequence[int], width: int) -> None:
        super().__init__()
        self.columns = _columns(table, inputs[table])
        self.label_columns = _columns("label", inputs["label"])
        self.compared_columns = _columns("label", [name for name in COMPARED if name in inputs["label"]])
        self.families = nn.Buffer(torch.tensor(families, dtype=torch.long))
        family_count = len(set(families))
        shared_inputs = len(self.columns) + family_count * len(self.compared_columns)
        label_inputs = len(self.label_columns) + 2 * len(self.compared_columns)
        self.standardise = Standardise(shared_inputs)
        self.standardise_labels = Standardise(label_inputs)
        self.shared = nn.Linear(shared_inputs, width)
        self.own = nn.Linear(label_inputs, width, bias=False)
        self.embedding = nn.Parameter(0.5 * torch.randn(family_count, width))
        self.hidden = nn.Sequential(nn.SiLU(), nn.Linear(width, width), nn.SiLU())
        self.readout = nn.Parameter(torch.zeros(family_count, width))
        self.own_embedding = nn.Parameter(torch.zeros(len(families), width))
        self.own_readout = nn.Parameter(torch.zeros(len(families), width))
        self.common = nn.Linear(width, 1)

    def forward(self, features: Float[Tensor, "g f"], labels: Float[Tensor, "g labels l"]) -> Float[Tensor, "g labels"]:
        if not len(self.families):  # as for three faces, in a vocabulary of cylinders
            return features[:, :0]
        misfits = labels[..., self.compared_columns]
        best = misfits.new_zeros(len(misfits), len(self.embedding), misfits.shape[2])
        best = best.scatter_reduce(1, self.families[:, None].expand_as(misfits), misfits, "amin", include_self=False)
        shared = self.shared(self.standardise(torch.cat([features[:, self.columns], best.flatten(1)], 1)))
        by_label = [labels[..., self.label_columns], best[:, self.families], best.amin(1, True).expand_as(misfits)]
        embedding = self.embedding[self.families] + OWN_EMBEDDING * self.own_embedding
        hidden = self.hidden(shared[:, None] + self.own(self.standardise_labels(torch.cat(by_label, 2))) + embedding)
        readout = self.readout[self.families] + OWN_READOUT * self.own_readout
        return self.common(hidden)[..., 0] + (hidden * readout).sum(2)


class _Restrictions(nn.Module):
    """For each label of one order, the labels that it gives to each of its faces and to each pair of them."""

    def __init__(self, labels: Labels, order: int) -> None:
        super().__init__()
        self.faces = _index([labels.restricted(order, (slot,)) for slot in range(order)])
        self.pairs = _index([labels.restricted(order, slots) for slots in itertools.combinations(range(order), 2)])


class Potentials(nn.Module):
    """The f, r and rr potentials and the selection penalty, plus a potential for each part as a whole.

    The ff, fr and rr constraints need no weights: a candidate part satisfies fr and rr by construction, because one
    label fixes those of all its faces and pairs, and the circuit holds only sets of candidates that satisfy ff.
    """

    def __init__(
        self, labels: Labels, width: int, inputs: Inputs, families: Sequence[Sequence[int]] | None = None
    ) -> None:
        """Labels of one family share weights. By default, a family is all labels of one volume."""
        super().__init__()
        names = [[label.volume for label in same_order] for same_order in labels.by_order]
        families = families or [np.unique(volumes, return_inverse=True)[1].tolist() for volumes in names]
        self.inputs = inputs
        self.cliques = nn.ModuleList(
            Potential(table, inputs, own, width) for table, own in zip(CLIQUE_TABLES, families, strict=True)
        )
        self.parts = nn.ModuleList(Potential("outline", inputs, own, width) for own in families)
        self.selection_penalty = nn.Parameter(torch.tensor(2.0))
        self.most_labels = max(map(len, families))
        self.restrictions = nn.ModuleList(_Restrictions(labels, order) for order in ORDERS)

    def forward(self, features: Features) -> Float[Tensor, "groups labels"]:
        """Score every candidate part, on the weights' device."""
        features = moved(features, self.selection_penalty.device)
        return self.combine(features, self.terms(features))

    def terms(self, features: Features) -> list[Float[Tensor, "g labels"]]:
        """Return f, r and rr, and then the potentials of whole parts of one, two and three faces."""
        cliques = [potential(own.features, own.labels) for potential, own in zip(self.cliques, features, strict=True)]
        wholes = [potential(own.outline, own.labels) for potential, own in zip(self.parts, features, strict=True)]
        return cliques + wholes

    def combine(self, features: Features, terms: list[Float[Tensor, "g labels"]]) -> Float[Tensor, "groups labels"]:
        """Sum the `terms` that each candidate part holds."""
        f, r, rr, *wholes = terms
        # Index -1 picks the extra row, for a pair of faces that do not touch in the photo, or the extra column,
        # for a pair that need not touch under the label.
        r = nn.functional.pad(torch.cat([r, r.new_full((1, r.shape[1]), IMPOSSIBLE)]), (0, 1))
        scores = f.new_full((sum(len(cliques.slots) for cliques in features), self.most_labels), IMPOSSIBLE)
        for cliques, score, restrictions in zip(features, wholes, self.restrictions, strict=True):
            if cliques is features.triples:
                score = score + rr
            for faces, labels in zip(cliques.faces.T, restrictions.get_buffer("faces"), strict=True):
                score = score + f[faces][:, labels] - self.selection_penalty
            for pairs, labels in zip(cliques.pairs.T, restrictions.get_buffer("pairs"), strict=True):
                score = score + r[pairs][:, labels]
            scores[cliques.slots, : score.shape[1]] = score
        return scores
