"""Older checkpoints, converted to today's format as they are read. Never edit the values here."""

from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

Index = dict[str, Any]
Weights = dict[str, Tensor]

# The columns that the potentials had up to format 4, in runs of one group.
COLUMNS = {
    "face": [
        ("boundaries", "boundary crease hidden framed edge_strength_low edge_strength_quartile"),
        ("boundaries", "boundary_across crease_across"),
        ("complexity", "fine_turning coarse_turning concavity deviation"),
        ("regions", "foreground foreground_beyond log_area fullness elongation search_score not_a_face"),
        ("normals", "normal_sureness slant most_curving least_curving"),
        ("surfaces", "flat peak pit ridge valley saddle"),
        ("traits", "compound angular tapered round_ended bent"),
    ],
    "pair": [
        ("boundaries", "boundary crease hidden"),
        ("alignment", "opposed gap"),
        ("boundaries", "strongest_boundary strongest_crease"),
        ("alignment", "least_shared most_shared"),
        ("regions", "log_area_ratio log_area"),
        ("normals", "cosine convexity twist"),
    ],
    "triple": [("alignment", "closed corner_gap")],
    "outline": [
        ("boundaries", "boundary crease hidden framed"),
        ("regions", "foreground_beyond"),
        ("boundaries", "unsupported goes_on"),
        ("regions", "foreground log_area search_score"),
        ("complexity", "deviation"),
        ("camera", "guessed_camera"),
        ("traits", "compound angular tapered round_ended bent"),
    ],
    "label": [
        ("distances", "distance distance_quartile distance_median distance_high distance_most"),
        ("distances", "best_face_distance worst_face_distance outline_misfit"),
        ("normals", "normal_misfit"),
        ("distances", "size_misfit blended_outline_misfit"),
        ("normals", "blended_normal_misfit"),
        ("distances", "blended_size_misfit taper bend"),
        ("missing", "first_share second_share first_foreground second_foreground"),
    ],
}
RETIRED = ("surfaces", "missing")  # groups of features that are no longer computed
TRAITS = ["coarse_ground", "compound", "joint", "angular", "tapered", "round_ended", "bent"]


def current_index(index: Index) -> Index:
    """Return a model.json with all that today's holds. Its `format` still says how the weights were stored."""
    if index["format"] < 4:
        index = _from_format_3(index)
    if index["format"] < 5:
        index = _from_format_4(index)
    return index


def current_potentials(index: Index, weights: Weights) -> Weights:
    """Return the potentials' weights as today's modules hold them."""
    if index["format"] < 2:
        weights = _with_families(index, weights)
    if index["format"] < 5:
        weights = _without_retired_features(index, weights)
    return weights


def _names(table: str, without: Collection[str]) -> list[str]:
    return [name for group, names in COLUMNS[table] if group not in without for name in names.split()]


def _with_families(index: Index, weights: Weights) -> Weights:
    """Each label becomes a family of its own. The inputs that the potentials lacked get no weight."""
    weights = dict(weights)
    compared = {"distance", "blended_outline_misfit", "blended_normal_misfit"} & {*_names("label", index["without"])}
    for potential in [name.removesuffix("embedding") for name in weights if name.endswith(".embedding")]:
        embedding = weights[potential + "embedding"]
        weights[potential + "families"] = torch.arange(len(embedding))
        weights[potential + "own_embedding"] = torch.zeros_like(embedding)
        weights[potential + "own_readout"] = torch.zeros_like(embedding)
        for name in ("own.weight", "standardise_labels.mean", "standardise_labels.spread"):
            weights[potential + name] = functional.pad(weights[potential + name], (0, 2 * len(compared)))
    return weights


def _without_retired_features(index: Index, weights: Weights) -> Weights:
    """Inputs are standardised, so to drop one is to hold it at its mean."""
    readers = {
        "face": ("cliques.0.shared.weight", "cliques.0.standardise.mean", "cliques.0.standardise.spread"),
        "label": ("own.weight", "standardise_labels.mean", "standardise_labels.spread"),
    }
    weights = dict(weights)
    for table, endings in readers.items():
        stored = _names(table, index["without"])
        retired = [column for column, name in enumerate(stored) if name not in index["inputs"][table]]
        for name in [name for name in weights if name.endswith(endings)]:
            kept = [column for column in range(weights[name].shape[-1]) if column not in retired]
            weights[name] = weights[name][..., kept]
    return weights


def _from_format_3(index: Index) -> Index:
    """Add what no format before 4 recorded, and name the rescoring weights."""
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


def _from_format_4(index: Index) -> Index:
    """Name the features and the traits. No cue network before format 5 sees solids or curvature."""
    index = dict(index)
    network = index.get("cue_network") or {}
    if network:
        index["cue_network"] = {"solids_width": 0, **network, "traits": TRAITS if network.get("sees_scenes") else []}
    if index.get("surfaces"):
        index["surfaces"] = index["surfaces"] | {"relief": "curvature_network" in index}
    if "settings" in index:
        index["inputs"] = {table: _names(table, [*index["without"], *RETIRED]) for table in COLUMNS}
        index["settings"] = index["settings"] | {"filling": {}, "placement": {}}
        if not network.get("sees_scenes"):  # such a model took no steps to place its parts
            index["settings"]["scene_steps"] = 6
    return index
