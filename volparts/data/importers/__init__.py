"""Other tools' labels as the records of a manifest. Their `file` is still an absolute path."""

from volparts.data.importers.bop import read_bop
from volparts.data.importers.labelme import read_labelme

__all__ = ["read_bop", "read_labelme"]
