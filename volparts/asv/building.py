"""Filling one ASV space per label from the sweeps of a vocabulary."""

from collections import defaultdict

import torch
from jaxtyping import Int
from scipy.spatial.transform import Rotation
from torch import Tensor

from volparts.asv.signature import seen_from, signatures
from volparts.asv.space import Space, Spaces
from volparts.common.host import to_device
from volparts.common.tensors import select, to_numpy
from volparts.vocabulary import Labels, ViewSweep, Vocabulary
from volparts.vocabulary.labels import aspects_seen, choices


def build_spaces(
    vocabulary: Vocabulary, sweeps: dict[str, ViewSweep], T: int, components: int, entries: int
) -> tuple[Labels, list[Spaces]]:
    """The labels, and their spaces by order, on the sweeps' device."""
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
    views, surfaces = examples[:, 0], examples[:, 1:]
    # One x axis is enough here, because a query tries them all.
    found = signatures(select(sweep.faces, (views[:, None], surfaces)), T, turns=1)
    mean = found.vectors.mean(0)
    centred = found.vectors - mean
    basis = torch.linalg.eigh(centred.T @ centred).eigenvectors[:, -components:].flip(1)

    shares, others = torch.nn.functional.pad(sweep.shares[views].scatter(1, surfaces, 0), (0, 1)).topk(2)
    contours = sweep.faces.contours[views[:, None], others.clamp_max(sweep.shares.shape[1] - 1)]
    centres = seen_from(found.frame, contours).mean(-1) / found.scale[:, None] * (shares > 0)
    solids = select(sweep.solids, views)
    space = Space(
        mean,
        basis,
        centred @ basis,
        found.normals,
        found.scale,
        solids.size,
        torch.stack([solids.taper, solids.bend], 1),
        to_device(Rotation.from_matrix(to_numpy(found.frame.mT @ solids.rotation)).as_quat(), mean.device),
        (solids.translation[:, None] @ found.frame)[:, 0],
        surfaces.to(torch.int8),
        torch.stack([centres.real, centres.imag, shares], -1),
    )
    # Checkpoints hold half precision, and training should see the same.
    return Space(*(field.half().to(field) if field.is_floating_point() else field for field in space))
