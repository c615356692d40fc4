"""Qualitative surface labels for superpixels, after Levinshtein, Sminchisescu and Dickinson."""

from volparts.surfaces.curvature import NAMES, UNLABELLED, true_labels
from volparts.surfaces.describer import Describer
from volparts.surfaces.labeller import Labelled, Labeller, label_photo
from volparts.surfaces.network import CurvatureNetwork
from volparts.surfaces.patches import Patches

__all__ = [
    "NAMES",
    "UNLABELLED",
    "CurvatureNetwork",
    "Describer",
    "Labelled",
    "Labeller",
    "Patches",
    "label_photo",
    "true_labels",
]
