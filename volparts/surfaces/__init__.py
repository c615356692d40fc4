"""Qualitative surface labels for superpixels, after Levinshtein, Sminchisescu and Dickinson."""

from volparts.surfaces.curvature import NAMES, UNLABELLED, true_labels
from volparts.surfaces.labeller import Labeller, label_photo, patches_and_features, with_surfaces
from volparts.surfaces.patches import Patches

__all__ = [
    "NAMES",
    "UNLABELLED",
    "Labeller",
    "Patches",
    "label_photo",
    "patches_and_features",
    "true_labels",
    "with_surfaces",
]
