"""Per-pixel evidence, from a learned front end or a classic one, on multi-scale crops of each photo."""

from volparts.cues.batch import CueBatch, FrontEnd
from volparts.cues.classic import ClassicCues
from volparts.cues.learned import LearnedCues
from volparts.cues.maps import Cues
from volparts.cues.views import Picture, View, working_view

__all__ = ["ClassicCues", "CueBatch", "Cues", "FrontEnd", "LearnedCues", "Picture", "View", "working_view"]
