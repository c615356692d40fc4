"""Per-pixel evidence for faces, from a learned front end or a classic one."""

from volparts.cues.classic import ClassicCues
from volparts.cues.learned import LearnedCues
from volparts.cues.maps import Cues, FrontEnd, View, sample, working_view

__all__ = ["ClassicCues", "Cues", "FrontEnd", "LearnedCues", "View", "sample", "working_view"]
