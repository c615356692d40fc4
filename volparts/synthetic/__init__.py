"""Seeded, textured and lit training scenes, with exact faces, depth and normals."""

from volparts.synthetic.generator import PartPixels, RenderedScene, TruePart, render_scene

__all__ = ["PartPixels", "RenderedScene", "TruePart", "render_scene"]
