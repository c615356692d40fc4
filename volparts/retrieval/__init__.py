"""Search by shape: objects are sets of parts, and match where their parts and relations do."""

from volparts.retrieval.index import Hit, ShapeIndex
from volparts.retrieval.storage import read_index, write_index

__all__ = ["Hit", "ShapeIndex", "read_index", "write_index"]
