"""The conditional random field of the paper's equation 1, with exact inference."""

from volparts.crf.circuit import Circuit, compile_circuit
from volparts.crf.features import Evidence, gather_evidence
from volparts.crf.graph import FaceGraph, build_graph
from volparts.crf.labelings import Labelings
from volparts.crf.potentials import Potentials

__all__ = [
    "Circuit",
    "Evidence",
    "FaceGraph",
    "Labelings",
    "Potentials",
    "build_graph",
    "compile_circuit",
    "gather_evidence",
]
