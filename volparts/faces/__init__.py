"""Face hypotheses: cycles of region boundaries whose coarse shape is that of some volume's face."""

from volparts.faces.detector import FaceDetector
from volparts.faces.hypotheses import Hypotheses, describe, hypothesise
from volparts.faces.regions import oversegment

__all__ = ["FaceDetector", "Hypotheses", "describe", "hypothesise", "oversegment"]
