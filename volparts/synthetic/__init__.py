"""Seeded, textured and lit training scenes, with exact faces, depth and normals."""

from volparts.synthetic.generator import RenderedScene, TruePart, render_scene

__all__ = ["RenderedScene", "TruePart", "render_scene"]
