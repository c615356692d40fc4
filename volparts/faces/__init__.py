"""Face hypotheses (section 3): cycles of region boundaries whose coarse shape is that of some volume's face."""

from volparts.faces.cycles import Cycles
from volparts.faces.detector import FaceDetector
from volparts.faces.hypotheses import Hypotheses, abstract, find_faces
from volparts.faces.regions import oversegment

__all__ = ["Cycles", "FaceDetector", "Hypotheses", "abstract", "find_faces", "oversegment"]
