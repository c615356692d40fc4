"""Comparing results with the labels of photos, or the truth of rendered scenes."""

from volparts.experiments.evaluation.labels import Annotated, Rendered, annotated_photo
from volparts.experiments.evaluation.matching import volume_iou
from volparts.experiments.evaluation.scoring import Score, score_photos
from volparts.experiments.evaluation.summary import summarise
from volparts.experiments.evaluation.true_faces import TrueFaces, true_faces

__all__ = [
    "Annotated",
    "Rendered",
    "Score",
    "TrueFaces",
    "annotated_photo",
    "score_photos",
    "summarise",
    "true_faces",
    "volume_iou",
]
