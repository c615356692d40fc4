"""Seeded, textured and lit training scenes, with exact faces, depth and normals."""

from volparts.data.synthetic.generator import RenderedScene, render_scene
from volparts.data.synthetic.still_life import render_still_life
from volparts.data.synthetic.truth import PartPixels, TruePart

__all__ = ["PartPixels", "RenderedScene", "TruePart", "render_scene", "render_still_life"]
