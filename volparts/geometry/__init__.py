"""Cameras, closed contours and posed solids."""

from volparts.geometry.camera import Camera, facing
from volparts.geometry.solids import Solids

__all__ = ["Camera", "Solids", "facing"]
