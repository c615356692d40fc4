"""The weights of older checkpoints, rearranged so that today's modules give the same answers."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from volparts.crf.layout import LABEL_LAYOUT, RIVAL_COLUMNS, columns


def from_format_1(index: dict[str, Any], weights: dict[str, Tensor]) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Each label becomes a family of its own. The inputs that the potentials and the verdict lacked get no weight."""
    weights, added = dict(weights), 2 * len(set(RIVAL_COLUMNS) & set(columns(LABEL_LAYOUT, index["without"])))
    for potential in [name.removesuffix("embedding") for name in weights if name.endswith(".embedding")]:
        embedding = weights[potential + "embedding"]
        weights[potential + "families"] = torch.arange(len(embedding))
        weights[potential + "own_embedding"] = weights[potential + "own_readout"] = torch.zeros_like(embedding)
        for name in ("own.weight", "standardise_labels.mean", "standardise_labels.spread"):
            weights[potential + name] = functional.pad(weights[potential + name], (0, added))
    return index | {"calibration": [*index["calibration"], 0, 0]}, weights
