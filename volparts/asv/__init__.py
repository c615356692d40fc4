"""Aspect signature vectors, and the spaces in which faces look up their volumes."""

from volparts.asv.building import build_spaces
from volparts.asv.signature import Signatures, signatures
from volparts.asv.space import Match, Space, Spaces

__all__ = ["Match", "Signatures", "Space", "Spaces", "build_spaces", "signatures"]
