"""The conditional random field of the paper's equation 1 (section 5), with exact inference."""

from volparts.crf.circuit import Circuit, compile_circuit
from volparts.crf.detections import Beliefs, Detection
from volparts.crf.features import Features, compute_features, feature_names
from volparts.crf.graph import FaceGraph, build_graph
from volparts.crf.labelings import Labelings
from volparts.crf.potentials import Potentials

__all__ = [
    "Beliefs",
    "Circuit",
    "Detection",
    "FaceGraph",
    "Features",
    "Labelings",
    "Potentials",
    "build_graph",
    "compile_circuit",
    "compute_features",
    "feature_names",
]
