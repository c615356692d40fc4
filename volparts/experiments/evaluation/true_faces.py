"""The faces that a scene really shows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from volparts.data.synthetic import PartPixels
from volparts.faces.cycles import SMALLEST_FACE
from volparts.vocabulary import visible_surfaces

SMALLEST_PART = 150  # pixels


class TrueFaces(NamedTuple):
    masks: Bool[Tensor, "n h w"]  # what is visible of each
    part: Int[Tensor, " n"]
    surface: Int[Tensor, " n"]


def is_clear(part: PartPixels) -> bool:
    return bool(part.visible.sum() >= max(SMALLEST_PART, 0.5 * (part.surfaces >= 0).sum()))


def true_faces(parts: Sequence[PartPixels]) -> TrueFaces:
    """Return the masks of the parts' faces, but for slivers and specks."""
    masks = []
    names = []
    for index, part in enumerate(parts):
        for surface in np.flatnonzero(visible_surfaces(part.surfaces, len(part.volume.surfaces))):
            if (mask := part.visible & (part.surfaces == surface)).sum() >= SMALLEST_FACE:
                masks.append(mask)
                names.append((index, surface))
    stacked = torch.from_numpy(np.array(masks, bool))
    return TrueFaces(stacked, *torch.tensor(names, dtype=torch.long).view(-1, 2).T)


def mask_iou(masks: Bool[Tensor, "n h w"], others: Bool[Tensor, "m h w"]) -> Float[Tensor, "n m"]:
    shared = masks.flatten(1).float() @ others.reshape(len(others), masks.shape[1:].numel()).float().T
    return shared / (masks.sum((1, 2))[:, None] + others.sum((1, 2)) - shared).clamp_min(1)
