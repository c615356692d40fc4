"""Cameras, closed contours, posed primitives, meshes and rasterisers."""

from volparts.geometry.camera import Camera, look_at
from volparts.geometry.cameras import Cameras
from volparts.geometry.primitives import Primitives

__all__ = ["Camera", "Cameras", "Primitives", "look_at"]
