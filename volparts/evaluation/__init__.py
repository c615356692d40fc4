"""Comparing results with the truth of rendered scenes."""

from volparts.evaluation.metrics import precision_at_recall, volume_iou
from volparts.evaluation.true_faces import TrueFaces, true_faces

__all__ = ["TrueFaces", "precision_at_recall", "true_faces", "volume_iou"]
