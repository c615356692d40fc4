"""Per-pixel evidence for faces, from a learned front end or a classic one, on multi-scale crops of each photo."""

from volparts.cues.classic import ClassicCues
from volparts.cues.learned import LearnedCues
from volparts.cues.maps import CueBatch, Cues, FrontEnd, HostCues, View, sample, working_view

__all__ = ["ClassicCues", "CueBatch", "Cues", "FrontEnd", "HostCues", "LearnedCues", "View", "sample", "working_view"]
