"""Older checkpoints, rearranged for today's modules."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from volparts.crf.layout import LABEL_LAYOUT, RIVAL_COLUMNS, columns


def from_format_1(index: dict[str, Any], weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Each label becomes a family of its own. The inputs that the potentials lacked get no weight."""
    weights, added = dict(weights), 2 * len(set(RIVAL_COLUMNS) & set(columns(LABEL_LAYOUT, index["without"])))
    for potential in [name.removesuffix("embedding") for name in weights if name.endswith(".embedding")]:
        embedding = weights[potential + "embedding"]
        weights[potential + "families"] = torch.arange(len(embedding))
        weights[potential + "own_embedding"] = weights[potential + "own_readout"] = torch.zeros_like(embedding)
        for name in ("own.weight", "standardise_labels.mean", "standardise_labels.spread"):
            weights[potential + name] = functional.pad(weights[potential + name], (0, added))
    return weights


def from_format_3(index: dict[str, Any]) -> dict[str, Any]:
    """Adds what no format before 4 recorded, and names the rescoring weights. Never edit these values."""
    index = index | {
        "constants": {
            "cues": [16, 4, 0.0625, 0.485, 0.456, 0.406, 0.229, 0.224, 0.225, 3],
            "faces": [64, 96, 30, 3, 3],
            "asv": [8, 0.08, 8, 0.25, 0.25],
            "crf": [0.25, 2.5, 0.3, 0.1],
            "fitting": [80, 96, 0.3, 5e-5, 32, 48, 0.03],
            "surfaces": [25, 0.3, 0.1, 4, 0.25],
        }
    }
    if "settings" not in index:  # a cue network, a labeller or aspects alone
        return index
    faces = {"most_regions": 120, "frame_strength": 0.45, "weakest": 0.04, "rounds": 3, "beam": 12}
    weights = {"contour_weight": 40.0, "boundary_weight": 8.0, "normal_weight": 8.0, "support_weight": 3.0}
    solver = {"starts": 6, "finalists": 2, "damping": 10.0, "longest_step": 0.3}
    weights |= {"depth_weight": 30.0, "depth_noise": 0.004}
    settings = {
        "scene_steps": 0,
        "faces": faces | {"duplicate": 0.88, "most_rivals": 3},
        "grouping": {"adjacent": 0.08, "joined": 0.2, "groups_per_face": 3},
        "fitting": weights | {"normal_noise": 0.15, "support_noise": 0.15} | solver,
    }
    # Format 1 lacks the last two, which then get no weight.
    names = (
        "log_probability log_probability_of_none cost_over_best best_cost log_area occluded bias "
        "cost_over_best_on_same_faces log_area_over_largest"
    )
    calibration = dict(zip(names.split(), index["calibration"], strict=False))
    without = [*index["without"], "traits"]
    return index | {"settings": index["settings"] | settings, "calibration": calibration, "without": without}


def from_format_4(index: dict[str, Any]) -> dict[str, Any]:
    """No cue network before format 5 sees solids. Those before 4 took no steps to place their parts."""
    if "settings" not in index:  # a cue network, a labeller or aspects alone
        return index
    settings = index["settings"] | {"filling": {}, "placement": {}}
    if not (index["cue_network"] or {}).get("sees_scenes"):
        settings["scene_steps"] = 6
    return index | {"settings": settings}
