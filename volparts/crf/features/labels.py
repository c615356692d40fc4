"""The features of each label that a group of faces might take: how near the group lies to that label's ASV space."""

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from volparts.asv import Match, Neighbours, Spaces, signatures
from volparts.common.tensors import cat, select
from volparts.crf.features.columns import Columns, soft_log, stacked
from volparts.vocabulary import FaceViews

MATCHES = 2**17  # of a group with a label, held at once
# A distance set has T members for each face, and is pooled to a width that does not depend on T.
QUANTILES = {"distance_quartile": 0.25, "distance_median": 0.5, "distance_high": 0.9, "distance_most": 1}
LABEL: Columns = {
    "distance": "distances",  # the paper's interpretation distance
    **dict.fromkeys(QUANTILES, "distances"),
    "best_face_distance": "distances",
    "worst_face_distance": "distances",
    "outline_misfit": "distances",  # of the entry that agrees best in outline, normals and apparent size together
    "normal_misfit": "normals",
    "size_misfit": "distances",
    "blended_outline_misfit": "distances",  # of the best blend of such entries
    "blended_normal_misfit": "normals",
    "blended_size_misfit": "distances",
    "taper": "distances",  # of that blend
    "bend": "distances",
}
COMPARED = ("distance", "blended_outline_misfit", "blended_normal_misfit")  # each label sees these of its rivals too


def label_features(
    views: FaceViews, groups: Int[Tensor, "g order"], spaces: Spaces, T: int, held: Neighbours | None
) -> tuple[Float[Tensor, "g labels LABEL"], Neighbours | None]:
    """Return the table, and the groups' neighbours in the spaces. Those are searched for unless they are `held`."""
    if not len(groups) * len(spaces):
        return views.normals.new_zeros(len(groups), len(spaces), len(LABEL)), None
    step = max(MATCHES // len(spaces), 1)
    tables = []
    found = []
    for first in range(0, len(groups), step):
        query = signatures(select(views, groups[first : first + step]), T)
        neighbours = select(held, np.s_[:, first : first + step]) if held else spaces.neighbours(query)
        tables.append(_pooled(spaces.match(query, neighbours)))
        found.append(neighbours)
    return cat(tables, 1).transpose(0, 1), cat(found, 1)


def _pooled(match: Match) -> Float[Tensor, "labels g LABEL"]:
    ordered = match.distance_set.flatten(2).sort(2).values
    per_face = match.distance_set.mean(3)
    kinds = ("outline_misfit", "normal_misfit", "size_misfit")
    misfits = {
        "distance": match.distance,
        **{name: ordered[..., int(share * (ordered.shape[2] - 1))] for name, share in QUANTILES.items()},
        "best_face_distance": per_face.amin(2),
        "worst_face_distance": per_face.amax(2),
        **dict(zip(kinds, match.misfit.unbind(2), strict=True)),
        **dict(zip([f"blended_{kind}" for kind in kinds], match.blended_misfit.unbind(2), strict=True)),
    }
    logs = soft_log(torch.stack([*misfits.values()]))
    taper, bend = match.shape.unbind(2)
    return stacked(LABEL, dict(zip(misfits, logs, strict=True)) | {"taper": taper, "bend": bend})
