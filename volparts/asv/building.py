"""Filling one ASV space per label from the sweeps of a vocabulary."""

from collections import defaultdict

import torch
from jaxtyping import Int
from scipy.spatial.transform import Rotation
from torch import Tensor

from volparts.asv.signature import signatures
from volparts.asv.space import Space, Spaces
from volparts.common.host import to_device
from volparts.common.tensors import select, to_numpy
from volparts.vocabulary import Labels, ViewSweep, Vocabulary
from volparts.vocabulary.labels import aspects_seen, choices


def build_spaces(
    vocabulary: Vocabulary, sweeps: dict[str, ViewSweep], T: int, components: int, entries: int
) -> tuple[Labels, list[Spaces]]:
    """Return the labels, and their spaces by order, on the sweeps' device."""
    aspects = [aspects_seen(volume, sweeps[name].shares, sweeps[name].adjacent) for name, volume in vocabulary.items()]
    labels = Labels.discover(vocabulary, aspects)
    examples = defaultdict(list)
    for views in aspects:
        named = {aspect: [(labels.index(label), label.faces) for label in choices(aspect)] for aspect in set(views)}
        for view, aspect in enumerate(views):
            for index, faces in named[aspect]:
                examples[len(faces), index].append((view, *faces))
    return labels, [
        Spaces(
            [
                _space(sweeps[label.volume], torch.tensor(examples[order, index][:entries]), T, components)
                for index, label in enumerate(same_order)
            ]
        )
        for order, same_order in enumerate(labels.by_order, 1)
    ]


def _space(sweep: ViewSweep, examples: Int[Tensor, "e 1+faces"], T: int, components: int) -> Space:
    examples = examples.to(sweep.shares.device)
    views = examples[:, 0]
    surfaces = examples[:, 1:]
    # One x axis is enough here, because a query tries them all.
    found = signatures(select(sweep.faces, (views[:, None], surfaces)), T, turns=1)
    mean = found.vectors.mean(0)
    centred = found.vectors - mean
    basis = torch.linalg.eigh(centred.T @ centred).eigenvectors[:, -components:].flip(1)

    solids = select(sweep.solids, views)
    space = Space(
        mean=mean,
        basis=basis,
        coordinates=centred @ basis,
        normals=found.normals,
        scale=found.scale,
        size=solids.size,
        shape=torch.stack([solids.taper, solids.bend], 1),
        orientation=to_device(Rotation.from_matrix(to_numpy(found.frame.mT @ solids.rotation)).as_quat(), mean.device),
        position=(solids.translation[:, None] @ found.frame)[:, 0],
        surfaces=surfaces.to(torch.int8),
    )
    # Checkpoints hold half precision, and training should see the same.
    return Space(*(field.half().to(field) if field.is_floating_point() else field for field in space))
