"""Comparing results with the labels of photos, or the truth of rendered scenes."""

from volparts.evaluation.labels import Annotated, Rendered, annotated_photo
from volparts.evaluation.matching import volume_iou
from volparts.evaluation.summary import summarise
from volparts.evaluation.true_faces import TrueFaces, true_faces
from volparts.evaluation.verdicts import Verdict, judge

__all__ = [
    "Annotated",
    "Rendered",
    "TrueFaces",
    "Verdict",
    "annotated_photo",
    "judge",
    "summarise",
    "true_faces",
    "volume_iou",
]
