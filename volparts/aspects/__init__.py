"""What can be seen of each volume: its aspects, their faces, and the labels made from them."""

from volparts.aspects.labels import Label, Labels, visible_surfaces
from volparts.aspects.outlines import POINTS, FaceViews, interior_samples
from volparts.aspects.sweep import Sweep, sweep_volume

__all__ = ["POINTS", "FaceViews", "Label", "Labels", "Sweep", "interior_samples", "sweep_volume", "visible_surfaces"]
