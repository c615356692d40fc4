"""Pictures of results, and of the stages that led to them."""

from volparts.draw.overlay import draw_overlay
from volparts.draw.stages import draw_stages, stacked

__all__ = ["draw_overlay", "draw_stages", "stacked"]
