"""The CRF's labels: a volume, one of its aspects, and an ordered choice of one to three of its faces."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from torch import Tensor

from volparts.vocabulary.symmetry import symmetry_of
from volparts.vocabulary.volume import Vocabulary, Volume

SLIVER = 0.03  # a face with less of the silhouette than this is not part of the aspect
RARE = 0.008  # an aspect in fewer of a volume's views than this is an accident of rasterising
ORDERS = (1, 2, 3)


class Label(NamedTuple):
    volume: str
    visible: tuple[int, ...]  # the aspect: its surfaces, and which of them touch in the picture
    touching: tuple[tuple[int, ...], ...]
    faces: tuple[int, ...]

    def connected(self) -> bool:
        links = sum(tuple(sorted(pair)) in self.touching for pair in itertools.combinations(self.faces, 2))
        return links >= len(self.faces) - 1


def visible_surfaces(picture: Int[np.ndarray, "h w"], surfaces: int) -> Float[np.ndarray, " s"]:
    """Return each surface's share of a picture of surface indices, or 0 for a sliver."""
    areas = np.bincount(picture[picture >= 0], minlength=surfaces)
    shares = areas / max(areas.sum(), 1)
    return shares * (shares >= SLIVER)


@cache
def canonical(volume: Volume, label: Label) -> Label:
    """Return the one label that stands for all those which the volume's symmetry makes equal."""
    return min(
        Label(
            label.volume,
            tuple(sorted(to[s] for s in label.visible)),
            tuple(sorted(tuple(sorted((to[a], to[b]))) for a, b in label.touching)),
            tuple(to[s] for s in label.faces),
        )
        for to in symmetry_of(volume).surfaces.tolist()
    )


def aspects_seen(volume: Volume, shares: Float[Tensor, "n s"], adjacent: Bool[Tensor, "n s s"]) -> list[Label]:
    """Return each view's aspect, as a label with no faces chosen."""
    aspects = []
    for seen, touch in zip(shares.tolist(), adjacent.tolist(), strict=True):
        visible = tuple(surface for surface, share in enumerate(seen) if share)
        touching = tuple((a, b) for a, b in itertools.combinations(visible, 2) if touch[a][b])
        aspects.append(Label(volume.name, visible, touching, ()))
    return aspects


def choices(aspect: Label) -> Iterator[Label]:
    """List every ordered, connected choice of up to three of an aspect's faces."""
    for order in ORDERS:
        for faces in itertools.permutations(aspect.visible, order):
            if (label := aspect._replace(faces=faces)).connected():
                yield label


@dataclass
class Labels:
    vocabulary: Vocabulary
    by_order: list[list[Label]]  # those of one face, of two and of three

    @classmethod
    def discover(cls, vocabulary: Vocabulary, aspects: Iterable[list[Label]]) -> "Labels":
        """Collect a vocabulary's labels. `aspects` holds, for each volume, the aspect of every view in its sweep."""
        found = set()
        for volume, views in zip(vocabulary.values(), aspects, strict=True):
            for aspect, count in Counter(canonical(volume, view) for view in views).items():
                if count >= RARE * len(views):
                    found |= {canonical(volume, label) for label in choices(aspect)}
        return cls(vocabulary, [sorted(label for label in found if len(label.faces) == order) for order in ORDERS])

    def of_order(self, order: int) -> list[Label]:
        return self.by_order[order - 1]

    @cached_property
    def volume_numbers(self) -> Int[np.ndarray, "orders labels"]:
        """The place of each label's volume in the vocabulary, padded with -1."""
        names = list(self.vocabulary)
        table = np.full((len(ORDERS), max(map(len, self.by_order))), -1)
        for row, labels in zip(table, self.by_order, strict=True):
            row[: len(labels)] = [names.index(label.volume) for label in labels]
        return table

    def aspect_name(self, label: Label) -> str:
        return "+".join(self.vocabulary[label.volume].surfaces[surface] for surface in label.visible)

    @cached_property
    def _indices(self) -> dict[Label, int]:
        return {label: index for labels in self.by_order for index, label in enumerate(labels)}

    def index(self, label: Label) -> int:
        """Return the label's place among those of its order, or -1 if there is no such label."""
        return self._indices.get(canonical(self.vocabulary[label.volume], label), -1)

    def restricted(self, order: int, slots: tuple[int, ...]) -> list[int]:
        """For each label of an order, list the label that it gives to some of its faces; -1 if they do not touch."""
        smaller = [label._replace(faces=tuple(label.faces[slot] for slot in slots)) for label in self.of_order(order)]
        return [self.index(label) for label in smaller]

    def matching(self, volume: Volume, visible: tuple[int, ...], faces: tuple[int, ...]) -> list[int]:
        """Find the labels that show these faces among these visible surfaces, however they touch."""
        return self._untouching.get(canonical(volume, Label(volume.name, visible, (), faces)), [])

    def of_volume(self, volume: Volume, order: int) -> list[int]:
        return [index for index, label in enumerate(self.of_order(order)) if label.volume == volume.name]

    @cached_property
    def _untouching(self) -> dict[Label, list[int]]:
        found: dict[Label, list[int]] = {}
        for label, index in self._indices.items():
            found.setdefault(canonical(self.vocabulary[label.volume], label._replace(touching=())), []).append(index)
        return found
