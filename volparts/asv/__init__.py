"""Aspect signature vectors, and the spaces in which faces look up their volumes."""

from volparts.asv.building import build_spaces
from volparts.asv.signature import Signatures, signatures
from volparts.asv.space import Match, Neighbours, Space, Spaces

__all__ = ["Match", "Neighbours", "Signatures", "Space", "Spaces", "build_spaces", "signatures"]
