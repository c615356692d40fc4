"""Search by shape: objects are sets of parts, and match where their parts and relations do."""

from volparts.retrieval.index import Hit, ShapeIndex
from volparts.retrieval.objects import Objects, objects_of

__all__ = ["Hit", "Objects", "ShapeIndex", "objects_of"]
