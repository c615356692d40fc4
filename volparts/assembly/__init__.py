"""From separate parts to objects: contact in depth, relations, and metres."""

from volparts.assembly.contact import assemble
from volparts.assembly.relations import relate
from volparts.assembly.scale import with_depth, with_length

__all__ = ["assemble", "relate", "with_depth", "with_length"]
